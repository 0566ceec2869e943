"""A chat model without its weights: its identity, sizes and renderer.

The facts that take transformers' model classes or the weights to find out are cached, so that a
later start imports only a tokenizer class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import transformers
from pydantic import TypeAdapter

from model.hub import ModelSource, load_from_hub
from model.identity import BaseIdentity
from model.nn.llama_weights import LlamaArchitecture
from model.policies.transformer.checkpoint import (
    compute_weights_digest,
    map_checkpoint,
    wrap_loading_errors,
)
from model.policies.transformer.memory import ParameterCounts
from model.policies.transformer.renderer import ChatTemplateRenderer
from model.prepared import PreparedWeights, load_prepared_weights
lazy from model.policies.transformer.quantization import get_dequantization_options

_DESCRIPTION_VERSION = 1  # of `ModelDescription`, including the classes of its fields
_SAMPLING_FIELDS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


@dataclass(frozen=True)
class ConfigSummary:
    """What is known of a model before its weights are downloaded."""

    vocabulary_size: int
    max_positions: int | None
    parameter_counts: ParameterCounts
    llama_architecture: LlamaArchitecture | None

    @classmethod
    def from_config(cls, config: Any) -> Self:
        text_config = config.get_text_config()
        return cls(
            text_config.vocab_size,
            getattr(text_config, "max_position_embeddings", None),
            ParameterCounts.from_config(config),
            LlamaArchitecture.from_config(config),
        )

    def clamp_context_length(self, context_length: int) -> int:
        return min(context_length, self.max_positions or context_length)


@dataclass(frozen=True)
class ModelDescription:
    config: ConfigSummary
    weights_digest: str
    tokenizer_class: str  # `AutoTokenizer` imports the model classes to choose it
    eos_ids: list[int]
    sampling_defaults: dict[str, int | float]


@dataclass(frozen=True)
class BaseModel:
    source: ModelSource  # the local revision that `description` belongs to
    description: ModelDescription
    renderer: ChatTemplateRenderer

    @property
    def identity(self) -> BaseIdentity:
        digest = self.description.weights_digest
        return BaseIdentity(self.source.name, digest, self.renderer.template_hash)


def load_base_model(
    name: str,
    fingerprint: str | None = None,
    check_config: Callable[[ConfigSummary], object] = lambda _: None,
) -> BaseModel:
    """Return the chat model `name`, and download it if needed, unless `check_config` raises.

    A hub revision that has `fingerprint` is preferred to the pinned one.
    """
    serializer = TypeAdapter(ModelDescription)
    version = f"{_DESCRIPTION_VERSION}, transformers {transformers.__version__}"

    def load_source(source: ModelSource) -> BaseModel:
        def prepare_description() -> PreparedWeights:
            return PreparedWeights(
                {}, serializer.dump_python(_describe_model(source, check_config))
            )

        prepared = load_prepared_weights(
            name, "description", version, prepare_description, source.revision
        )
        description = serializer.validate_python(prepared.metadata)
        local_source = source._replace(local_files_only=True)
        tokenizer = local_source.load_tokenizer(getattr(transformers, description.tokenizer_class))
        renderer = ChatTemplateRenderer(tokenizer, description.eos_ids)
        return BaseModel(local_source, description, renderer)

    def has_fingerprint(model: BaseModel) -> bool:
        return model.identity.fingerprint == fingerprint

    with wrap_loading_errors(name):
        return load_from_hub(name, load_source, has_fingerprint if fingerprint else None)


def _describe_model(
    source: ModelSource, check_config: Callable[[ConfigSummary], object]
) -> ModelDescription:
    config = source.load_config()
    get_dequantization_options(source.name, config)  # its error precedes one about memory
    summary = ConfigSummary.from_config(config)
    check_config(summary)
    tokenizer, model = map_checkpoint(source)
    eos_ids = model.generation_config.eos_token_id
    sampling = {name: getattr(model.generation_config, name, None) for name in _SAMPLING_FIELDS}
    return ModelDescription(
        config=summary,
        weights_digest=compute_weights_digest(model),
        tokenizer_class=type(tokenizer).__name__,
        eos_ids=[eos_ids] if isinstance(eos_ids, int) else eos_ids or [],
        # Some configs disable top-k with -1.
        sampling_defaults={
            name: max(value, 0) for name, value in sampling.items() if value is not None
        },
    )
