"""Simulated raters of a model that obeys one instruction, for tests and benchmarks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from model.policies.instructions import BUILT_IN_GROUPS, InstructionPolicy
from model.training.online.instructions import (
    InstructionRating,
    evaluate_instruction_policy,
    train_instruction_policy,
)

SHORT, DETAILED = BUILT_IN_GROUPS["length"]
RATER_COUNT = 40
_IRRELEVANT_FEATURE_COUNT = 20


@dataclass(frozen=True)
class Crowd:
    get_approval: Callable[[Sequence[str]], float]  # of a reply with these instructions
    noise: float = 0.1  # the fraction of thumbs that are flipped
    inverted_rater_count: int = 0
    # If True, the liked replies are the short ones. Otherwise, their text doesn't reveal them.
    prefers_style: bool = False

    def rate_replies(
        self, policy: InstructionPolicy, count: int, rng: np.random.Generator, version: int = 0
    ) -> list[InstructionRating]:
        ratings = []
        for index in range(count):
            rater = index % RATER_COUNT
            choice = policy.choose_instructions(BUILT_IN_GROUPS, rng)
            is_liked = rng.random() < self.get_approval(choice.texts)
            is_flipped = rater < self.inverted_rater_count or rng.random() < self.noise
            score = 1.0 if is_liked != is_flipped else -1.0
            is_short = is_liked if self.prefers_style else SHORT in choice.texts
            style = _draw_irrelevant_features(index) + (("short",) if is_short else ())
            ratings.append(InstructionRating(choice, score, 1.0, str(rater), version, style))
        return ratings

    def run_rounds(self, round_count: int, ratings_per_round: int, seed: int) -> InstructionPolicy:
        """Return the policy that is live after the last round."""
        rng = np.random.default_rng(seed)
        policy = InstructionPolicy()
        version = 0
        ratings: list[InstructionRating] = []
        for _ in range(round_count):
            ratings += self.rate_replies(policy, ratings_per_round, rng, version)
            candidate = train_instruction_policy(ratings)
            check = evaluate_instruction_policy(candidate, policy, ratings)
            if check and check.passed:
                policy = candidate
                version += 1
        return policy


@cache
def _draw_irrelevant_features(seed: int) -> tuple[str, ...]:
    is_present = np.random.default_rng(seed).random(_IRRELEVANT_FEATURE_COUNT) < 0.5
    return tuple(map(str, np.flatnonzero(is_present)))


def prefer_instruction(text: str, gain: float = 0.6) -> Callable[[Sequence[str]], float]:
    """Return an approval rate of 0.15, which `text` raises by `gain`."""
    return lambda texts: 0.15 + (gain if text in texts else 0)


def get_greedy_texts(policy: InstructionPolicy) -> list[str]:
    return policy.choose_instructions(BUILT_IN_GROUPS, None).texts
