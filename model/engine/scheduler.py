"""Continuous batching with chunked prefill."""

from collections import deque

import torch

from model.engine.generation import Generation
from model.engine.sampler import sample
from model.nn.protocols import Chunk, ModelRunner
from model.types import FinishReason

# Per step, so that a long prompt does not stall the sequences that are decoding.
MAX_PREFILL_TOKENS = 256
# The oldest request's guaranteed part of that budget, which prevents starvation.
_MIN_OLDEST_PREFILL_TOKENS = 32
# A request is deferred if another's prefill is about to cache this many more of its tokens.
_MIN_SHARED_PREFIX_TOKENS = 8


class Scheduler:
    def __init__(self, runner: ModelRunner, max_num_seqs: int) -> None:
        self._runner = runner
        self._max_num_seqs = max_num_seqs
        self.waiting: deque[Generation] = deque()
        self.running: list[Generation] = []

    def __len__(self) -> int:
        return len(self.waiting) + len(self.running)

    @torch.inference_mode()
    def step(self) -> None:
        """Run one forward pass, and sample a token for each sequence whose prefill is complete."""
        self._finish_cancelled_requests()
        self._admit_requests()
        scheduled = self._schedule_tokens()
        if not scheduled:
            return
        chunks = [
            Chunk(
                id(generation),
                generation.pending_token_ids[:token_count],
                generation.sampling.is_deterministic,
            )
            for generation, token_count in scheduled.items()
        ]
        logits = self._runner.step(chunks)
        for generation, token_count in scheduled.items():
            del generation.pending_token_ids[:token_count]
        ready = {
            row: generation
            for row, generation in enumerate(scheduled)
            if not generation.pending_token_ids
        }
        if not ready:
            return
        if len(ready) < len(scheduled):
            logits = logits[list(ready)]
        tokens = sample(logits, [generation.next_sampling_state() for generation in ready.values()])
        for generation, token in zip(ready.values(), tokens, strict=True):
            if reason := generation.append_token(token):
                self._finish_request(generation, reason)

    def abort_all(self) -> list[Generation]:
        """Drop and return all requests, and reset the KV cache, which a failed step can corrupt."""
        aborted = [*self.running, *self.waiting]
        self.running.clear()
        self.waiting.clear()
        self._runner.reset()
        return aborted

    def _schedule_tokens(self) -> dict[Generation, int]:
        """Return the number of tokens to feed for each request that runs in this step."""
        token_counts = {generation: 1 for generation in self.running if generation.tokens}
        prefilling = [generation for generation in self.running if not generation.tokens]
        if not prefilling:
            return token_counts
        oldest = prefilling[0]
        token_counts[oldest] = min(len(oldest.pending_token_ids), _MIN_OLDEST_PREFILL_TOKENS)
        budget = MAX_PREFILL_TOKENS - token_counts[oldest]
        # Shortest first: most short prefills are a follow-up turn on a cached prefix.
        prefilling.sort(key=lambda generation: len(generation.pending_token_ids))
        for generation in prefilling:
            scheduled_count = token_counts.get(generation, 0)
            if extra_count := min(budget, len(generation.pending_token_ids) - scheduled_count):
                token_counts[generation] = scheduled_count + extra_count
                budget -= extra_count
        return token_counts

    def _admit_requests(self) -> None:
        """Start waiting requests as early as possible, which pins their cached prefixes."""
        for generation in list(self.waiting):
            if len(self.running) >= self._max_num_seqs:
                return
            sampling = generation.sampling
            # Cached keys can differ in their last bit, so a deterministic request recomputes them.
            prefix_ids = [] if sampling.is_deterministic else generation.prompt_ids[:-1]
            if self._has_prefix_in_prefill(prefix_ids):
                continue
            max_length = len(generation.prompt_ids) + sampling.max_tokens
            cached_count = self._runner.add_sequence(
                id(generation), generation.adapter, prefix_ids, max_length
            )
            if cached_count is None:
                return
            del generation.pending_token_ids[:cached_count]
            self.waiting.remove(generation)
            self.running.append(generation)

    def _has_prefix_in_prefill(self, token_ids: list[int]) -> bool:
        """Return whether a running prefill is about to cache more of `token_ids`."""
        for other in self.running:
            if other.tokens:
                continue
            cached_count = len(other.prompt_ids) - len(other.pending_token_ids)
            end = cached_count + _MIN_SHARED_PREFIX_TOKENS
            if end <= len(token_ids) and other.prompt_ids[:end] == token_ids[:end]:
                return True
        return False

    def _finish_cancelled_requests(self) -> None:
        for generation in [request for request in self.waiting if request.cancelled]:
            self.waiting.remove(generation)
            generation.finish("cancelled")
        for generation in [request for request in self.running if request.cancelled]:
            self._finish_request(generation, "cancelled")

    def _finish_request(self, generation: Generation, reason: FinishReason) -> None:
        self._runner.remove_sequence(id(generation))
        self.running.remove(generation)
        generation.finish(reason)
