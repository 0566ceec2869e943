"""The interfaces through which the engine and the loss use a language model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from model.nn.lora import LoraAdapter
from model.types import TokenizedExample

# Finite, so that a masked token contributes 0 to a KL term instead of NaN.
MASKED_LOGIT = -1e4
# A lower log-prob belongs to a masked token, at any temperature.
MIN_VALID_LOGPROB = MASKED_LOGIT / 4
TRANSFORMER_TOKENS_PER_PASS = 768


@dataclass(frozen=True)
class Chunk:
    """The tokens to feed for one sequence in one step."""

    sequence_id: int
    token_ids: list[int]
    is_deterministic: bool = False  # minimize the dependence of its logits on the batch


@dataclass(frozen=True)
class CacheBudget:
    """The size of the KV cache. It is raised, if needed, to hold one full-length sequence."""

    total_bytes: int
    idle_bytes: int | None = None  # for finished sequences' prefixes; None uses the default


class ModelRunner(Protocol):
    """Holds the decoding state of the running sequences. Not thread-safe."""

    def add_sequence(
        self,
        sequence_id: int,
        adapter: LoraAdapter | None,
        prefix_ids: Sequence[int],
        max_length: int,
    ) -> int | None:
        """Start a sequence, and return how many tokens of `prefix_ids` the prefix cache holds.

        Return None, and start nothing, if memory for `max_length` tokens cannot be reserved yet.
        """

    def step(self, chunks: Sequence[Chunk]) -> Tensor:
        """Feed `chunks`, and return new logits after each one's last token, [chunk, vocabulary]."""

    def remove_sequence(self, sequence_id: int) -> None: ...

    def reset(self) -> None:
        """Drop all sequences and prefixes. Allocates no tensor, so it is safe after an OOM."""


class LanguageModel(Protocol):
    vocabulary_size: int
    max_tokens_per_pass: int  # bounds the activations and logits of one scoring or training pass
    adapter_shapes: dict[str, tuple[int, int]]  # LoRA target -> (output size, input size)

    @property
    def device(self) -> torch.device: ...

    def compute_reply_logits(
        self, examples: Sequence[TokenizedExample], adapter: LoraAdapter | None
    ) -> Tensor:
        """Return differentiable logits for all examples' reply tokens, [token, vocabulary]."""

    def create_runner(self, budget: CacheBudget) -> ModelRunner: ...
