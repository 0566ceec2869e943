"""The base class, baseline and evaluation of the methods that train on the policy's samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean

from model.engine.detokenizer import decode_answer_tokens
from model.policies.policy import Policy
from model.text.ngrams import compute_distinct_n
from model.training.baselines import assign_group_indices, compute_leave_one_out_means
from model.training.offline.corpus import count_unknown_tokens
from model.training.offline.loop import ENTROPY, Metrics, TrainingMethod
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import Floats, Indices, TokenizedExample

# Maps sampled replies to one reward each.
RewardFunction = Callable[[Sequence[TokenizedExample]], Floats]

GROUP_SIZE = 4  # replies sampled per prompt, for the leave-one-out baseline

_MIN_IN_VOCABULARY_FRACTION = 0.1


class IncompatibleMethodError(ValueError):
    """The method cannot work with the given policy, data or reward function."""


@dataclass
class RolloutContext:
    """The policy, the real replies and the batch size of an on-policy method."""

    trainable: TrainablePolicy
    examples: Sequence[TokenizedExample]
    batch_size: int
    validation_examples: Sequence[TokenizedExample] = ()

    def __post_init__(self) -> None:
        """Drop `examples` with unknown tokens, and truncate the others to `max_tokens`.

        A discriminator would otherwise identify real replies by what no sample can contain.
        """
        policy = self.trainable.policy
        in_vocabulary = [
            example
            for example in self.examples
            if not count_unknown_tokens(policy, example.token_ids)
        ]
        if len(in_vocabulary) < _MIN_IN_VOCABULARY_FRACTION * len(self.examples):
            raise IncompatibleMethodError(
                f"The model's vocabulary covers only {len(in_vocabulary)} of the "
                f"{len(self.examples)} replies in --data. "
                "Train a new model on this data first, with `rapport train mle`"
            )
        self.examples = [
            TokenizedExample(example.prompt_ids, example.token_ids[: self.trainable.max_tokens])
            for example in in_vocabulary
        ]


class OnPolicyMethod(TrainingMethod):
    def __init__(self, context: RolloutContext) -> None:
        self.trainable = context.trainable
        self.context = context

    def sample_real_batch(self, count: int) -> list[TokenizedExample]:
        """Return `count` real examples, drawn with replacement."""
        examples = self.context.examples
        return [examples[index] for index in self.rng.integers(len(examples), size=count)]

    def sample_real_groups(self) -> list[TokenizedExample]:
        """Return a batch of real examples, each repeated `GROUP_SIZE` times in a row."""
        group_count = ceil(self.context.batch_size / GROUP_SIZE)
        examples = self.sample_real_batch(group_count)
        return [example for example in examples for _ in range(GROUP_SIZE)]

    def generate_rollouts(self, examples: Sequence[TokenizedExample]) -> list[TokenizedExample]:
        """Return one reply sampled from the policy for the prompt of each of `examples`."""
        return self.trainable.sample([example.prompt_ids for example in examples])


def decode_reply(policy: Policy, token_ids: list[int], prompt_ids: Sequence[int] = ()) -> str:
    """Return the text of `token_ids`, without reasoning, stop tokens or surrounding whitespace."""
    renderer = policy.renderer
    if renderer.create_reply_parser(()):
        example = TokenizedExample(list(prompt_ids), token_ids)
        return "".join(decode_answer_tokens(renderer, example)).strip()
    text_ids = (token_id for token_id in token_ids if token_id not in renderer.stop_ids)
    return b"".join(map(renderer.get_token_bytes, text_ids)).decode(errors="replace").strip()


def get_lr_scale(progress: float) -> float:
    """Return the learning-rate multiplier: 1 until `progress` is 0.55, then linear to 0.1 at 1.

    The decay keeps the noise of the last steps out of the final weights.
    """
    return min(1, 2.1 - 2 * progress)


def get_group_indices(examples: Sequence[TokenizedExample]) -> Indices:
    """Return each example's group: one per distinct prompt, so one in all for plain sequences."""
    return assign_group_indices(tuple(example.prompt_ids) for example in examples)


def compute_rloo_advantages(rewards: Floats, groups: Indices) -> Floats:
    """Return each reward minus the mean of the others in its group.

    Including the reward itself in its baseline would bias the gradient.
    """
    return rewards - compute_leave_one_out_means(rewards, groups)


def evaluate_policy(trainable: TrainablePolicy, held_out: Sequence[TokenizedExample]) -> Metrics:
    """Return the NLL of `held_out`, and the diversity of replies sampled for the same prompts.

    Both are reported because a method can improve either at the cost of the other.
    """
    samples = trainable.sample([example.prompt_ids for example in held_out])
    stop_ids = trainable.policy.renderer.stop_ids
    return {
        "held-out NLL": trainable.compute_nll(held_out),
        ENTROPY: trainable.compute_nll(samples),
        "distinct-2": compute_distinct_n((sample.token_ids for sample in samples), 2),
        "cut short": fmean(sample.token_ids[-1] not in stop_ids for sample in samples),
    }
