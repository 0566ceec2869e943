"""Maximum likelihood (SFT): w_t is 1. Optionally with scheduled sampling (Bengio et al. 2015).

The paper samples each input token after replacing the previous one. Here all are sampled from one
pass over the real reply, as in Duckworth et al. 2019, which keeps the passes parallel.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import torch

from model.engine.sampler import sample_inverse_cdf
from model.loss import LossInput
from model.training.offline.loop import Metrics, TrainingMethod
from model.training.offline.trainable_policy import TrainablePolicy, compute_mean_nll
from model.types import TokenizedExample

_WARMUP_RATIO = 0.02
_BATCHES_PER_SORT_POOL = 64
_LENGTH_BUCKET_TOKENS = 8
_MAX_VALIDATION_TOKENS = 20_000


class MaximumLikelihood(TrainingMethod):
    def __init__(
        self,
        trainable: TrainablePolicy,
        examples: Sequence[TokenizedExample],
        validation_examples: Sequence[TokenizedExample],
        batch_size: int,
        scheduled_sampling: float = 0.0,
        seed: int = 0,
    ) -> None:
        """`scheduled_sampling` is the fraction of sampled input tokens at the end of the run."""
        self.trainable = trainable
        self.steps_per_epoch = ceil(len(examples) / batch_size)
        self._examples = examples
        self._batch_size = batch_size
        self._scheduled_sampling = scheduled_sampling
        self._seed = seed
        self._reply_lengths = np.array([len(example.token_ids) for example in examples])
        self._prompt_lengths = np.array([len(example.prompt_ids) for example in examples])
        self._epoch: int | None = None
        self._epoch_batches: list[list[int]] = []
        token_totals = np.cumsum([len(example.token_ids) for example in validation_examples])
        validation_count = 1 + int(np.searchsorted(token_totals, _MAX_VALIDATION_TOKENS))
        self._validation_examples = validation_examples[:validation_count]

    def step(self, step_index: int, progress: float) -> Metrics:
        epoch, batch_index = divmod(step_index, self.steps_per_epoch)
        if epoch != self._epoch:
            self._epoch = epoch
            self._epoch_batches = self._build_batches(np.random.default_rng([self._seed, epoch]))
        batch = [self._examples[index] for index in self._epoch_batches[batch_index]]
        if self._scheduled_sampling:
            batch = self._sample_decoder_inputs(batch, self._scheduled_sampling * progress)
        # Linear warmup from 0.1, then linear decay to 0.02.
        lr_scale = min(0.1 + progress / _WARMUP_RATIO, 1, 1.02 - progress)
        inputs = [LossInput(example, torch.ones_like) for example in batch]
        with self.trainable.policy.enable_train_mode():
            stats = self.trainable.train_step(inputs, lr_scale)
        return {"loss": compute_mean_nll(sequence.logprobs for sequence in stats)}

    def compute_validation_loss(self) -> float | None:
        if not self._validation_examples:
            return None
        return self.trainable.compute_nll(self._validation_examples)

    def _build_batches(self, rng: np.random.Generator) -> list[list[int]]:
        """Return an epoch's batches of example indices, grouped by length to reduce padding."""
        order = rng.permutation(len(self._examples))
        pools = np.arange(len(order)) // (self._batch_size * _BATCHES_PER_SORT_POOL)
        reply_buckets = self._reply_lengths[order] // _LENGTH_BUCKET_TOKENS
        order = order[np.lexsort((self._prompt_lengths[order], reply_buckets, pools))]
        starts = rng.permutation(self.steps_per_epoch) * self._batch_size
        return [order[start : start + self._batch_size].tolist() for start in starts]

    @torch.no_grad()
    def _sample_decoder_inputs(
        self, batch: list[TokenizedExample], probability: float
    ) -> list[TokenizedExample]:
        """Return `batch` with each input token replaced by a sampled one with `probability`."""
        network = self.trainable.policy.network
        logits = network.compute_reply_logits(batch, self.trainable.adapter)  # [tokens, vocabulary]
        token_ids = [token_id for example in batch for token_id in example.token_ids]
        input_ids = torch.tensor(token_ids, device=logits.device)
        is_replaced = torch.rand(len(input_ids), device=logits.device) < probability
        if is_replaced.any():
            probs = logits[is_replaced].float().softmax(-1)
            uniforms = torch.rand(len(probs), 1, device=logits.device)
            input_ids[is_replaced] = sample_inverse_cdf(probs, uniforms)[:, 0]
        reply_input_ids = input_ids.split([len(example.token_ids) for example in batch])
        return [
            replace(example, decoder_input_ids=ids.tolist())
            for example, ids in zip(batch, reply_input_ids, strict=True)
        ]
