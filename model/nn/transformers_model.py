"""The fallback for any causal language model: transformers runs the forward pass.

Each sequence has the model's own cache type and its own forward pass. That is slower than a batched
pass, but is correct for sliding windows, recurrent layers and logit scaling.
"""

import inspect
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    PreTrainedModel,
)
from transformers.pytorch_utils import Conv1D

from model.errors import UnusableModelError
from model.nn.lora import LoraAdapter
from model.nn.protocols import TRANSFORMER_TOKENS_PER_PASS, CacheBudget, Chunk
from model.types import TokenizedExample


def get_auto_class(config: Any) -> Any:
    """Return the transformers class that loads `config`: some chat models also take images."""
    is_multimodal_only = (
        type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    )
    return AutoModelForImageTextToText if is_multimodal_only else AutoModelForCausalLM


def get_lora_target_shapes(model: PreTrainedModel) -> dict[str, tuple[int, int]]:
    """Return the (output size, input size) of every linear layer except the output head."""
    is_multimodal_only = get_auto_class(model.config) is AutoModelForImageTextToText
    # A vision tower never runs, and so gets no gradient.
    text_modules = set((model.get_decoder() if is_multimodal_only else model).modules())
    shapes = {}
    for name, module in model.named_modules():
        if module not in text_modules:
            continue
        if isinstance(module, Conv1D):
            shapes[name] = (module.nf, module.nx)
        elif type(module) is nn.Linear and module is not model.get_output_embeddings():
            shapes[name] = (module.out_features, module.in_features)
    return shapes


class TransformersModel:
    max_tokens_per_pass = TRANSFORMER_TOKENS_PER_PASS

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model.eval().requires_grad_(False)
        self._active_adapter: ContextVar[LoraAdapter | None] = ContextVar("adapter")
        self._forward_parameters = inspect.signature(model.forward).parameters
        if "cache" not in self._forward_parameters:
            raise UnusableModelError(f"{model.config.model_type} models are not supported")
        self.device = model.device
        self.vocabulary_size: int = model.config.get_text_config().vocab_size
        self.adapter_shapes = get_lora_target_shapes(model)
        for name in self.adapter_shapes:
            model.get_submodule(name).register_forward_hook(partial(self._add_lora, name))

    def compute_reply_logits(
        self, examples: Sequence[TokenizedExample], adapter: LoraAdapter | None
    ) -> Tensor:
        logits = []
        for example in examples:
            reply_length = len(example.token_ids)
            output = self.forward(example.input_ids, adapter, reply_length, use_cache=False)
            logits.append(output.logits[0, -reply_length:])
        return torch.cat(logits)

    def create_runner(self, budget: CacheBudget) -> TransformersModelRunner:
        return TransformersModelRunner(self)

    def forward(
        self, token_ids: list[int], adapter: LoraAdapter | None, logit_count: int, **options: Any
    ) -> Any:
        """Return the model's output, with logits for at least the last `logit_count` tokens."""
        if "logits_to_keep" in self._forward_parameters:
            options["logits_to_keep"] = logit_count
        self._active_adapter.set(adapter)
        return self._model(torch.tensor([token_ids], device=self.device), **options)

    def _add_lora(self, name: str, _: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        """The forward hook of the layer `name`: add the active adapter's update to `output`."""
        adapter = self._active_adapter.get()
        if adapter is None or name not in adapter.factors:
            return output
        lora_a, lora_b = adapter.factors[name]
        return (output + inputs[0].float() @ lora_a.T @ lora_b.T).to(output.dtype)


@dataclass
class _SequenceState:
    adapter: LoraAdapter | None
    cache: object = None


class TransformersModelRunner:
    """A `ModelRunner` without batching or prefix caching."""

    def __init__(self, network: TransformersModel) -> None:
        self._network = network
        self._sequences: dict[int, _SequenceState] = {}

    def add_sequence(
        self,
        sequence_id: int,
        adapter: LoraAdapter | None,
        prefix_ids: Sequence[int],
        max_length: int,
    ) -> int:
        self._sequences[sequence_id] = _SequenceState(adapter)
        return 0

    def step(self, chunks: Sequence[Chunk]) -> Tensor:
        return torch.stack([self._run_chunk(chunk) for chunk in chunks])

    def remove_sequence(self, sequence_id: int) -> None:
        del self._sequences[sequence_id]

    def reset(self) -> None:
        self._sequences.clear()

    def _run_chunk(self, chunk: Chunk) -> Tensor:
        state = self._sequences[chunk.sequence_id]
        output = self._network.forward(
            chunk.token_ids, state.adapter, logit_count=1, use_cache=True, cache=state.cache
        )
        state.cache = output.cache
        return torch.as_tensor(output.logits[0, -1])
