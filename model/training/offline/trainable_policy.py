"""A policy under offline training, with its optimizer and its sampling limit."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from model.config import TrainingConfig
from model.loss import LossInput, make_constant_weights
from model.nn.lora import LoraAdapter
from model.nn.protocols import MIN_VALID_LOGPROB
from model.policies.policy import Policy
from model.training.optimizers import ClippedAdamW
from model.training.trainer import PolicyTrainer
from model.types import Floats, TokenizedExample


class TrainablePolicy(PolicyTrainer[ClippedAdamW]):
    """Trains the policy's own parameters in place if it has any, and otherwise a LoRA adapter."""

    def __init__(
        self,
        policy: Policy,
        initial_adapter: LoraAdapter | None,
        learning_rate: float,
        max_tokens: int,
        weight_decay: float = 0,
    ) -> None:
        """`max_tokens` limits each sampled reply. `weight_decay` does not apply to an adapter."""
        if parameters := policy.get_trainable_parameters():
            adapter = None
            optimizer = ClippedAdamW(parameters, learning_rate, weight_decay)
        else:
            adapter = initial_adapter or policy.initialize_adapter(TrainingConfig.lora_rank)
            adapter = adapter.copy(policy.network.device, trainable=True)
            optimizer = ClippedAdamW(adapter.state_dict().values(), learning_rate)
        super().__init__(policy, adapter, optimizer)
        self.max_tokens = max_tokens

    def sample(
        self, prompts: Sequence[list[int]], temperature: float = 1.0
    ) -> list[TokenizedExample]:
        """Return one sampled reply for each of `prompts`."""
        examples = [TokenizedExample(prompt_ids, []) for prompt_ids in prompts]
        empty_prefixes = [(index, 0) for index in range(len(prompts))]
        return self.complete_prefixes(examples, empty_prefixes, temperature)

    def complete_prefixes(
        self,
        examples: Sequence[TokenizedExample],
        prefixes: Sequence[tuple[int, int]],
        temperature: float = 1.0,
    ) -> list[TokenizedExample]:
        """Return a completed reply for each (index into `examples`, length) in `prefixes`."""
        replies = self.policy.sample_rollouts(
            examples, prefixes, self.adapter, self.max_tokens, temperature
        )
        return [
            TokenizedExample(examples[index].prompt_ids, token_ids)
            for (index, _), token_ids in zip(prefixes, replies, strict=True)
        ]

    def compute_nll(self, examples: Sequence[TokenizedExample]) -> float:
        """Return the mean NLL of the replies of `examples`, in nats per token."""
        return compute_mean_nll(self.policy.compute_batch_logprobs(examples, self.adapter))


def compute_mean_nll(reply_logprobs: Iterable[Sequence[float]]) -> float:
    """Return the mean NLL in nats per token, ignoring masked tokens such as unknown words."""
    return -fmean(
        logprob
        for logprobs in reply_logprobs
        for logprob in logprobs
        if logprob > MIN_VALID_LOGPROB
    )


def make_weighted_example(example: TokenizedExample, weights: Floats | float) -> LossInput:
    """Return the loss input of `example` with `weights`: a scalar, or [tokens]."""
    return LossInput(example, make_constant_weights(weights))


def make_weighted_examples(
    examples: Sequence[TokenizedExample], weights: Sequence[Floats] | Floats
) -> list[LossInput]:
    """Return one loss input per example. `weights` has a scalar or [tokens] for each."""
    return list(map(make_weighted_example, examples, weights, strict=True))
