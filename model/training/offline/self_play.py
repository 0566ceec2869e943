"""Self-play (Li et al. 2016): w_t is the discounted reward from a turn onward, minus a baseline.

The paper first trains on mutual information, and anneals a likelihood loss on each reply's first
tokens. Here whole real replies are mixed in throughout, and the baseline is the mean of the other
conversations with the same opening message. A KL penalty prevents reward hacking by repetition.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np

from model.policies.policy import Policy
from model.rewards.dialogue import DULL_REPLIES, TERM_NAMES, TERM_WEIGHTS, DialogueRewards
from model.training.advantages import compute_discounted_sums
from model.training.offline.config import SelfPlayConfig
from model.training.offline.corpus import count_unknown_tokens, tokenize_dialogues, tokenize_prompt
from model.training.offline.loop import ENTROPY, Metrics
from model.training.offline.on_policy import (
    GROUP_SIZE,
    IncompatibleMethodError,
    OnPolicyMethod,
    RolloutContext,
    compute_rloo_advantages,
    decode_reply,
    get_lr_scale,
)
from model.training.offline.reference_policy import ReferencePolicy
from model.training.offline.trainable_policy import (
    TrainablePolicy,
    compute_mean_nll,
    make_weighted_example,
    make_weighted_examples,
)
from model.types import Dialogue, Exchange, Floats, Message, TokenizedExample

_MIN_TURNS = 2


class SelfPlay(OnPolicyMethod):
    def __init__(
        self,
        context: RolloutContext,
        opening_messages: Sequence[str],
        system_prompt: str,
        config: SelfPlayConfig,
        dull_replies: Sequence[str] = DULL_REPLIES,
        learned_reward: Callable[[Sequence[Exchange]], Floats] | None = None,
    ) -> None:
        """`learned_reward`, if given, is added to the paper's three reward terms."""
        super().__init__(context)
        policy = self.trainable.policy
        self._opening_messages = [
            message for message in opening_messages if _fits_context(policy, message, system_prompt)
        ]
        if not self._opening_messages:
            raise IncompatibleMethodError(
                "Self-play needs dialogues with a user message in --data, not plain sequences"
            )
        if not policy.uses_history:
            raise IncompatibleMethodError(
                "Self-play needs a model that reads the history, and this one has no encoder"
            )
        _check_dull_replies(policy, dull_replies)
        self._system_prompt = system_prompt
        self._config = config
        self._reference = ReferencePolicy(self.trainable)
        self._learned_reward = learned_reward
        self.rewards = build_dialogue_rewards(self._reference, system_prompt, dull_replies)

    def step(self, step_index: int, progress: float) -> Metrics:
        config = self._config
        turn_count = self._get_turn_count(progress)
        turns = simulate_conversations(
            self.trainable,
            self._sample_opening_messages(turn_count),
            turn_count,
            self._system_prompt,
            config.temperature,
        )
        # Both are ordered by turn, then by conversation.
        exchanges = [exchange for turn in turns for exchange in turn.exchanges]
        rollouts = [example for turn in turns for example in turn.examples]

        terms = self.rewards.compute_terms(exchanges)  # [exchanges, terms]
        rewards = terms @ TERM_WEIGHTS
        if self._learned_reward:
            rewards = rewards + self._learned_reward(exchanges)
        returns = compute_discounted_sums(rewards.reshape(turn_count, -1), config.discount)
        groups = np.arange(len(exchanges)) // GROUP_SIZE
        advantages = compute_rloo_advantages(returns.ravel(), groups)

        inputs = make_weighted_examples(rollouts, advantages)
        inputs = self._reference.add_kl_penalty(inputs, config.kl_coef, config.temperature)
        real_examples = self.sample_real_batch(round(config.teacher_forcing_ratio * len(rollouts)))
        inputs += [make_weighted_example(example, 1.0) for example in real_examples]
        stats = self.trainable.train_step(inputs, get_lr_scale(progress))
        return {
            "reward": float(rewards.mean()),
            **dict(zip(TERM_NAMES, terms.mean(0).tolist(), strict=True)),
            ENTROPY: compute_mean_nll(sequence.logprobs for sequence in stats[: len(rollouts)]),
            "turns": turn_count,
        }

    def _get_turn_count(self, progress: float) -> int:
        """Return the curriculum's turn count, which grows from `_MIN_TURNS` to `max_turns`."""
        max_turns = self._config.max_turns
        stage_count = max_turns + 1 - _MIN_TURNS
        return min(max_turns, _MIN_TURNS + int(progress * stage_count))

    def _sample_opening_messages(self, turn_count: int) -> list[str]:
        """Return enough groups of equal messages for `batch_size` replies in `turn_count` turns."""
        group_count = ceil(self.context.batch_size / (GROUP_SIZE * turn_count))
        indices = self.rng.integers(len(self._opening_messages), size=group_count)
        return [self._opening_messages[index] for index in indices.repeat(GROUP_SIZE).tolist()]


def build_dialogue_rewards(
    reference: ReferencePolicy, system_prompt: str, dull_replies: Sequence[str]
) -> DialogueRewards:
    """Return the paper's rewards. Without a backward model, the policy scores both ways."""

    def compute_mean_logprobs(policy: Policy, exchanges: Sequence[Exchange]) -> Floats:
        examples = [
            TokenizedExample(
                tokenize_prompt(policy, exchange.history, system_prompt),
                policy.renderer.encode_reply(exchange.reply),
            )
            for exchange in exchanges
        ]
        reply_logprobs = policy.compute_batch_logprobs(examples, reference.adapter)
        return np.array([-compute_mean_nll([logprobs]) for logprobs in reply_logprobs])

    backward_policy = reference.policy.get_backward_policy() or reference.policy
    return DialogueRewards(
        partial(compute_mean_logprobs, reference.policy),
        partial(compute_mean_logprobs, backward_policy),
        dull_replies,
    )


@dataclass(frozen=True)
class TurnBatch:
    """The same turn of several conversations."""

    examples: list[TokenizedExample]
    exchanges: list[Exchange]


def simulate_conversations(
    trainable: TrainablePolicy,
    opening_messages: Sequence[str],
    turn_count: int,
    system_prompt: str,
    temperature: float,
) -> list[TurnBatch]:
    """Return `turn_count` turns of the policy replying to itself, after each opening message."""
    policy = trainable.policy
    transcripts = [[message] for message in opening_messages]
    turns = []
    for _ in range(turn_count):
        histories = list(map(_build_history, transcripts))
        prompts = [tokenize_prompt(policy, history, system_prompt) for history in histories]
        examples = trainable.sample(prompts, temperature)
        exchanges = []
        for transcript, history, example in zip(transcripts, histories, examples, strict=True):
            reply = decode_reply(policy, example.token_ids, example.prompt_ids)
            is_finished = example.token_ids[-1] in policy.renderer.stop_ids
            transcript.append(reply)
            exchanges.append(Exchange(history, reply, is_finished))
        turns.append(TurnBatch(examples, exchanges))
    return turns


def get_opening_messages(dialogues: Iterable[Dialogue]) -> list[str]:
    """Return the first user message of each of `dialogues` that has one."""
    opening_messages = []
    for dialogue in dialogues:
        user_texts = [message.content for message in dialogue.messages if message.role == "user"]
        opening_messages += user_texts[:1]
    return opening_messages


def _build_history(transcript: Sequence[str]) -> tuple[Message, ...]:
    """Return `transcript` with the next speaker as the assistant.

    If that speaker opened, a greeting is prepended: chat templates require a user message first.
    """
    texts = transcript if len(transcript) % 2 else ["Hello.", *transcript]
    return tuple(
        Message("assistant" if index % 2 else "user", text) for index, text in enumerate(texts)
    )


def _fits_context(policy: Policy, message: str, system_prompt: str) -> bool:
    return bool(tokenize_dialogues(policy, [Dialogue.from_exchange(message, "")], system_prompt))


def _check_dull_replies(policy: Policy, dull_replies: Sequence[str]) -> None:
    """Raise `IncompatibleMethodError` if over half of the tokens of `dull_replies` are unknown."""
    token_ids = [
        token_id for reply in dull_replies for token_id in policy.renderer.encode_reply(reply)[:-1]
    ]
    unknown_count = count_unknown_tokens(policy, token_ids)
    if unknown_count > len(token_ids) / 2:
        raise IncompatibleMethodError(
            f"{unknown_count} of the {len(token_ids)} tokens of the dull replies are outside the "
            "model's vocabulary. Pass replies in its language with --dull"
        )
