"""Controls which tokens the engine samples and when, to make rare cases deterministic."""

import time
from collections.abc import Sequence
from threading import Event

import torch

from model.engine.sampler import SamplingState, sample
from model.types import Token


class FakeSampler:
    """Wraps the real sampler."""

    def __init__(self) -> None:
        self.forced_token_ids: Sequence[int] = ()  # the tokens that every reply starts with
        self.block_after_tokens: int | None = None  # blocks at this reply length until `released`
        self.released = Event()
        self.step_delay_seconds = 0.0  # before each step
        self.error: Exception | None = None

    def __call__(self, logits: torch.Tensor, states: Sequence[SamplingState]) -> list[Token]:
        time.sleep(self.step_delay_seconds)
        if any(len(state.output_tokens) == self.block_after_tokens for state in states):
            self.released.wait()
        if self.error:
            raise self.error
        for row, state in enumerate(states):
            if len(state.output_tokens) < len(self.forced_token_ids):
                logits[row, self.forced_token_ids[len(state.output_tokens)]] = 1e4
        return sample(logits, states)
