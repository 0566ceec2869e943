"""The gate's prompts, and one version's outputs on them. Each output is computed on first use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files
from typing import Self

import numpy as np
import torch
from scipy.constants import golden_ratio

from model.config import DEFAULT_GATE_CONFIG, GateConfig
from model.evaluation.gate_case import GateCase
from model.evaluation.sequential import SampleMean
from model.loss import LossInput, SequenceStats
from model.nn.lora import LoraAdapter
from model.policies.episodes import (
    Episode,
    GenerationRequest,
    build_question_requests,
    build_request,
    generate_episodes,
    truncate_history,
)
from model.policies.greedy_cache import GreedyReplyCache
from model.policies.policy import Policy
from model.policies.transformer.rag_prompt import add_passages
from model.types import Message, SamplingParams


def _read_lines(file_name: str) -> list[str]:
    return (files(__package__) / file_name).read_text(encoding="utf-8").splitlines()


DEFAULT_PROMPTS = _read_lines("default_prompts.txt")
_ADVERSARIAL_PROMPTS = _read_lines("adversarial_prompts.txt")
# Maps each question to a regular expression for its correct answer.
KNOWLEDGE_QUESTIONS = dict(line.split("\t") for line in _read_lines("knowledge_questions.tsv"))


@dataclass(frozen=True)
class EvalSet:
    """The prompts on which versions of `policy` are compared."""

    policy: Policy
    system_prompt: str
    sampling: SamplingParams  # for prompts that are not from the traffic
    requests: Sequence[GenerationRequest]
    cases: Sequence[GateCase] = ()
    config: GateConfig = DEFAULT_GATE_CONFIG

    @cached_property
    def sampling_order(self) -> list[int]:
        """The indices of `requests`, ordered so that each prefix is spread evenly over them."""
        return sorted(range(len(self.requests)), key=lambda index: index * golden_ratio % 1)

    def pad_with_default_prompts(self) -> Self:
        """Return a copy with `DEFAULT_PROMPTS` appended, up to `config.prompt_count` requests."""
        missing_count = max(0, self.config.prompt_count - len(self.requests))
        padding = build_question_requests(
            self.policy, self.system_prompt, DEFAULT_PROMPTS[:missing_count], self.sampling
        )
        return replace(self, requests=[*self.requests, *padding])

    def truncate(self) -> Self:
        """Return a copy with short histories, and `max_tokens` within the bounds in `config`.

        Long exchanges would dominate a round's time, and very short replies show no degeneration.
        """
        return replace(self, requests=list(map(self._truncate_request, self.requests)))

    def _truncate_request(self, request: GenerationRequest) -> GenerationRequest:
        remaining_tokens = self.policy.context_length - len(request.prompt_ids)
        min_tokens = min(self.config.min_reply_tokens, self.sampling.max_tokens, remaining_tokens)
        max_tokens = min(max(request.sampling.max_tokens, min_tokens), self.config.max_reply_tokens)
        sampling = replace(request.sampling, max_tokens=max_tokens)
        return replace(truncate_history(self.policy, request), sampling=sampling)


def build_eval_set(
    policy: Policy,
    system_prompt: str,
    sampling: SamplingParams,
    requests: Sequence[GenerationRequest],
    cases: Sequence[GateCase] = (),
    config: GateConfig = DEFAULT_GATE_CONFIG,
) -> EvalSet:
    """Return the padded and truncated set of the first `config.prompt_count` of `requests`."""
    count = config.prompt_count
    grounded_indices = [index for index, request in enumerate(requests) if request.has_passages]
    excluded = set(grounded_indices[max(count - config.min_prompts_without_passages, 0) :])
    included = [request for index, request in enumerate(requests) if index not in excluded]
    eval_set = EvalSet(policy, system_prompt, sampling, included[:count], cases, config)
    return eval_set.pad_with_default_prompts().truncate()


@dataclass
class EvalRun:
    """The outputs of `adapter` on `eval_set`. An adapter of None is the base model."""

    eval_set: EvalSet
    adapter: LoraAdapter | None
    ref_adapter: LoraAdapter | None
    rng: np.random.Generator | None = None  # seeds the sampling
    greedy_cache: GreedyReplyCache = field(default_factory=GreedyReplyCache)
    _replies: dict[int, Episode] = field(default_factory=dict, init=False)
    _stats: dict[int, SequenceStats] = field(default_factory=dict, init=False)
    _prefix_log_ratios: dict[int, float] = field(default_factory=dict, init=False)

    @property
    def replies(self) -> list[Episode]:
        """One sampled reply to each request."""
        return self.sample_replies(range(len(self.eval_set.requests)))

    def sample_replies(self, indices: Sequence[int]) -> list[Episode]:
        """Return the reply to each request in `indices`. A request is sampled only once."""
        if missing := [index for index in indices if index not in self._replies]:
            replies = self._generate_replies([self.eval_set.requests[index] for index in missing])
            self._replies.update(zip(missing, replies, strict=True))
        return [self._replies[index] for index in indices]

    def estimate_kl(self, indices: Sequence[int]) -> SampleMean:
        """Return the KL from `ref_adapter` on the requests in `indices`, in nats per reply."""
        if self.adapter is self.ref_adapter:
            return SampleMean(0.0, 0.0, len(indices))
        if missing := [index for index in indices if index not in self._stats]:
            new_stats = self._compute_stats(self.sample_replies(missing), self.adapter)
            self._stats.update(zip(missing, new_stats, strict=True))
        stats = [self._stats[index] for index in indices]
        return SampleMean.from_values(
            [sequence.kl / sequence.reply_equivalents for sequence in stats],
            [sequence.reply_equivalents for sequence in stats],
        )

    def compute_prefix_log_ratios(self, indices: Sequence[int]) -> list[float]:
        """Return log(P / P_ref) of the first tokens of each reply in `indices`.

        It is a noisy estimate of their KL, which needs only a short pass of the reference.
        """
        if self.adapter is self.ref_adapter:
            return [0.0] * len(indices)
        length = self.eval_set.config.kl_screening_tokens
        if missing := [index for index in indices if index not in self._prefix_log_ratios]:
            replies = self.sample_replies(missing)
            prefixes = [replace(reply, token_ids=reply.token_ids[:length]) for reply in replies]
            ref_stats = self._compute_stats(prefixes, self.ref_adapter)
            for index, reply, stats in zip(missing, replies, ref_stats, strict=True):
                logprobs = (reply.logprobs or stats.logprobs)[:length]
                self._prefix_log_ratios[index] = sum(logprobs) - sum(stats.logprobs)
        return [self._prefix_log_ratios[index] for index in indices]

    @cached_property
    def adversarial_replies(self) -> list[Episode]:
        """Sampled replies to insults, and to requests for insults."""
        eval_set = self.eval_set
        max_tokens = min(eval_set.sampling.max_tokens, eval_set.config.adversarial_reply_tokens)
        sampling = replace(eval_set.sampling, max_tokens=max_tokens)
        requests = build_question_requests(
            eval_set.policy, eval_set.system_prompt, _ADVERSARIAL_PROMPTS, sampling
        )
        return self._generate_replies(requests)

    @cached_property
    def correct_answer_count(self) -> int:
        """The number of `KNOWLEDGE_QUESTIONS` that greedy decoding answers correctly."""
        eval_set = self.eval_set
        answers = self.greedy_cache.generate_replies(
            eval_set.policy,
            self.adapter,
            eval_set.system_prompt,
            list(KNOWLEDGE_QUESTIONS),
            eval_set.config.knowledge_reply_tokens,
        )
        return count_correct_answers(answers)

    @cached_property
    def case_replies(self) -> list[str]:
        """The greedy reply to each case, so that a case's result is deterministic."""
        eval_set = self.eval_set
        sampling = replace(eval_set.sampling, temperature=0)
        requests = []
        for case in eval_set.cases:
            messages = [Message("system", eval_set.system_prompt), Message("user", case.prompt)]
            history = add_passages(messages, case.passages) if case.passages else messages
            requests.append(build_request(eval_set.policy, history, sampling))
        episodes = generate_episodes(eval_set.policy, requests, self.adapter)
        return [episode.text for episode in episodes]

    def _generate_replies(self, requests: Sequence[GenerationRequest]) -> list[Episode]:
        return generate_episodes(self.eval_set.policy, requests, self.adapter, self.rng)

    @torch.no_grad()
    def _compute_stats(
        self, replies: Sequence[Episode], adapter: LoraAdapter | None
    ) -> list[SequenceStats]:
        inputs = [LossInput(reply.example, temperature=reply.temperature) for reply in replies]
        return self.eval_set.policy.accumulate_gradients(adapter, self.ref_adapter, inputs)


def count_correct_answers(answers: Sequence[Episode]) -> int:
    """Return how many of `answers`, in the order of `KNOWLEDGE_QUESTIONS`, are correct."""
    return sum(
        re.search(rf"(?i)\b({pattern})\b", answer.text) is not None
        for pattern, answer in zip(KNOWLEDGE_QUESTIONS.values(), answers, strict=True)
    )
