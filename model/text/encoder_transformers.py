"""Runs an encoder of any architecture through transformers, on padded batches."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
lazy from transformers import (
    AutoModel,
    AutoModelForNextSentencePrediction,
    AutoModelForSequenceClassification,
)

from model.hub import load_pretrained
from model.precision import get_native_dtype
from model.text.encoder_tokenizer import EncoderTokenizer, TokenBatch, serialize_tokenizer

type Head = Literal["none", "classifier", "next_sentence"]

# oneDNN caches a kernel per tensor shape, so few distinct lengths keep memory constant.
_PADDING_MULTIPLE = 8


def load_transformers_encoder(name: str, head: Head) -> Any:
    model_class: Any = AutoModel
    if head == "classifier":
        model_class = AutoModelForSequenceClassification
    elif head == "next_sentence":
        model_class = AutoModelForNextSentencePrediction
    # Another dtype would become the default of all threads while loading overlaps chat.
    return load_pretrained(name, model_class, dtype=torch.float32)


def get_labels(config: Any) -> list[str]:
    return [label for _, label in sorted(config.id2label.items())]


class TransformersNetwork:
    def __init__(self, name: str, head: Head, *, exact: bool) -> None:
        tokenizer, self._model = load_transformers_encoder(name, head)
        if not exact:
            for parameter in self._model.parameters():  # buffers, such as RoPE's, need float32
                parameter.data = parameter.data.to(get_native_dtype(parameter.device))
        config = self._model.config
        self.layer_count: int = config.num_hidden_layers
        self.max_length: int = min(tokenizer.model_max_length, config.max_position_embeddings)
        self.tokenize = EncoderTokenizer(serialize_tokenizer(tokenizer), self.max_length).tokenize
        self.labels = get_labels(config)
        self.problem_type: str | None = config.problem_type

    def compute_hidden_states(self, batch: TokenBatch, depths: Sequence[int]) -> Tensor:
        outputs, mask = self._run_model(batch, output_hidden_states=True)
        layers = [*outputs.hidden_states[:-1], outputs.last_hidden_state]
        return torch.stack([layers[depth][mask.bool()] for depth in depths]).float()

    def compute_logits(self, batch: TokenBatch, depth: int | None = None) -> Tensor:
        if depth not in (None, self.layer_count):
            raise ValueError(f"depth is {depth}, but only a BERT can exit before its last layer")
        logits: Tensor = self._run_model(batch)[0].logits
        return logits.float()

    @torch.inference_mode()
    def _run_model(self, batch: TokenBatch, **options: bool) -> tuple[Any, Tensor]:
        """Return the model's outputs and the attention mask."""
        config = self._model.config
        mask = _pad_rows([[1] * length for length in batch.lengths], 0)
        input_ids = _pad_rows(batch.input_ids, getattr(config, "pad_token_id", None) or 0)
        inputs = {"input_ids": input_ids, "attention_mask": mask}
        if batch.token_type_ids and getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = _pad_rows(batch.token_type_ids, 0)
        return self._model(**inputs, **options), mask


def _pad_rows(rows: Sequence[Sequence[int]], value: int) -> Tensor:
    padded = pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=value)
    return pad(padded, (0, -padded.shape[1] % _PADDING_MULTIPLE), value=value)
