"""Reward functions for whole replies: BLEU, or a function that the operator supplies."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from math import isfinite
from numbers import Real

import numpy as np

from model.errors import PromptError
from model.policies.policy import Policy
from model.text.ngrams import BleuReferences
from model.training.offline.corpus import iter_all_exchanges, tokenize_prompt
from model.training.offline.on_policy import IncompatibleMethodError, RewardFunction, decode_reply
from model.types import Dialogue, Floats, Message, TokenizedExample

# Maps a history, in OpenAI's message format, and a reply to a number.
CustomRewardFunction = Callable[[list[dict[str, str]], str], object]


def make_bleu_reward(real_examples: Iterable[TokenizedExample], order: int) -> RewardFunction:
    """Return BLEU-`order` against the real replies to the same prompt: all, for plain sequences."""
    replies_by_prompt = defaultdict(list)
    for example in real_examples:
        replies_by_prompt[tuple(example.prompt_ids)].append(example.token_ids)

    @lru_cache
    def get_references(prompt_ids: tuple[int, ...]) -> BleuReferences:
        return BleuReferences(replies_by_prompt[prompt_ids], order)

    def compute_rewards(rollouts: Sequence[TokenizedExample]) -> Floats:
        scores = [
            get_references(tuple(rollout.prompt_ids)).compute_bleu(rollout.token_ids)
            for rollout in rollouts
        ]
        return np.array(scores)

    return compute_rewards


def make_custom_reward(
    function: CustomRewardFunction,
    call_context: Callable[[], AbstractContextManager[object]],
    policy: Policy,
    dialogues: Sequence[Dialogue],
    system_prompt: str,
) -> RewardFunction:
    """Return `function` as a reward for replies to the prompts of `dialogues`.

    `call_context()` is entered once per batch, around the calls of `function` only.
    """
    histories_by_prompt = {}
    for history, _ in iter_all_exchanges(dialogues):
        with suppress(PromptError):
            histories_by_prompt[tuple(tokenize_prompt(policy, history, system_prompt))] = history

    def compute_rewards(rollouts: Sequence[TokenizedExample]) -> Floats:
        histories = [histories_by_prompt[tuple(rollout.prompt_ids)] for rollout in rollouts]
        replies = [
            decode_reply(policy, rollout.token_ids, rollout.prompt_ids) for rollout in rollouts
        ]
        with call_context():
            rewards = [
                _call_reward_function(function, history, reply)
                for history, reply in zip(histories, replies, strict=True)
            ]
        return np.array(rewards)

    return compute_rewards


def _call_reward_function(
    function: CustomRewardFunction, history: Sequence[Message], reply: str
) -> float:
    """Return the reward of `reply`. Raise `IncompatibleMethodError` unless it is finite."""
    messages = [{"role": message.role, "content": message.content} for message in history]
    try:
        reward = function(messages, reply)
    except (Exception, SystemExit) as error:
        raise IncompatibleMethodError(
            f"The --reward function raised {error!r} for the reply {reply!r}"
        ) from error
    if not isinstance(reward, Real | np.bool_) or not isfinite(reward):
        raise IncompatibleMethodError(
            f"The --reward function returned {reward!r} for the reply {reply!r}, "
            "not a finite number"
        )
    return float(reward)
