"""The policy: a frozen network and its renderer. Each version is a LoRA adapter on it."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar, Literal, Self

import torch
from torch import Tensor

from model.engine.generation import Generation, GenerationEvent
from model.engine.scheduler import Scheduler
from model.identity import BaseIdentity
from model.loss import LossInput, SequenceStats, accumulate_gradients
from model.nn.lora import LoraAdapter
from model.nn.progress import record_tokens
from model.nn.protocols import CacheBudget, LanguageModel
from model.nn.scoring import compute_token_logprobs
from model.text.renderer import Renderer
from model.types import Completion, SamplingParams, TokenizedExample

PolicyKind = Literal["transformer", "seq2seq", "retrieval"]

_SAMPLING_MAX_NUM_SEQS = 128
_SAMPLING_CACHE_BUDGET = CacheBudget(total_bytes=1 << 30, idle_bytes=32 << 20)


@dataclass(frozen=True, eq=False)
class Policy:
    """A pretrained chat model. Custom models subclass it, and override its capabilities.

    In every method, an `adapter` of None means the network without an adapter.
    """

    base: BaseIdentity
    renderer: Renderer
    network: LanguageModel
    context_length: int
    parameter_count: int = field(default=0, kw_only=True)  # of a pretrained model
    # From a pretrained model's generation config, by the field names of `SamplingParams`.
    sampling_defaults: Mapping[str, float] = field(default_factory=dict, kw_only=True)

    # A label for storage and display. To branch on behavior, use the capabilities below.
    kind: ClassVar[PolicyKind] = "transformer"
    # Whether it can produce a reply at all.
    has_generator: ClassVar[bool] = True
    # Whether it has general knowledge, and is loaded by name instead of from a version's files.
    is_pretrained: ClassVar[bool] = True
    # Whether another server holds the weights, so that it can neither sample nor score here.
    is_remote: ClassVar[bool] = False
    # Whether it is reached only through a chat API: it has no `renderer`, `network` or adapter.
    is_frozen: ClassVar[bool] = False
    # Whether passages in the system prompt influence its replies.
    supports_passages: ClassVar[bool] = True
    # Whether it implements `search_reply`.
    supports_beam_search: ClassVar[bool] = False
    # Whether it generates token by token, instead of selecting one of a fixed set of replies.
    is_generative: ClassVar[bool] = True
    # The id that its tokenizer gives to unknown words, or None if it can encode any text.
    unknown_token_id: ClassVar[int | None] = None

    @property
    def vocabulary_size(self) -> int:
        return self.network.vocabulary_size

    @property
    def device(self) -> torch.device:
        """The device that its adapters are loaded onto."""
        return self.network.device

    @property
    def has_tokenizer(self) -> bool:
        return self.has_generator and not self.is_frozen

    @property
    def serves_only_approved_text(self) -> bool:
        """Whether the operator has approved every reply that it can give."""
        return False

    @property
    def supports_tools(self) -> bool:
        """Whether a prompt can offer tools, and a reply can call them."""
        return self.has_generator and (self.is_frozen or self.renderer.supports_tools)

    @property
    def uses_history(self) -> bool:
        """Whether its replies depend on the prompt. False for an unconditional language model."""
        return True

    def get_prompt_budget(self, sampling: SamplingParams) -> int:
        """Return the maximum prompt length: `max_tokens` reserves at most half of the context."""
        return self.context_length - min(sampling.max_tokens, self.context_length // 2)

    def clamp_max_tokens(self, sampling: SamplingParams, prompt_length: int) -> SamplingParams:
        """Return `sampling` with `max_tokens` limited to the context after `prompt_length`."""
        remaining_tokens = self.context_length - prompt_length
        return replace(sampling, max_tokens=min(sampling.max_tokens, remaining_tokens))

    def sample(
        self,
        requests: Sequence[tuple[list[int], SamplingParams]],
        adapter: LoraAdapter | None,
        seeds: Sequence[int] | None = None,
    ) -> list[Completion]:
        """Return one completion for each (prompt ids, sampling), generated on this thread.

        `seeds` has one seed per request, for those whose `sampling.seed` is None.
        """
        completions: dict[int, Completion] = {}

        def store_completion(index: int, event: GenerationEvent) -> None:
            if isinstance(event, Completion):
                completions[index] = event

        frozen_adapter = adapter and adapter.copy(self.device)
        runner = self.network.create_runner(_SAMPLING_CACHE_BUDGET)
        scheduler = Scheduler(runner, _SAMPLING_MAX_NUM_SEQS)
        for index, (prompt_ids, sampling) in enumerate(requests):
            listener = partial(store_completion, index)
            seed = None if seeds is None else seeds[index]
            scheduler.waiting.append(
                Generation(self.renderer, prompt_ids, sampling, frozen_adapter, listener, seed)
            )
        while len(scheduler):
            prefill_count = _count_prefill_tokens(scheduler)
            scheduler.step()
            record_tokens(prefill_count - _count_prefill_tokens(scheduler) + len(scheduler.running))
        return [completions[index] for index in range(len(requests))]

    def sample_rollouts(
        self,
        examples: Sequence[TokenizedExample],
        prefixes: Sequence[tuple[int, int]],
        adapter: LoraAdapter | None,
        max_tokens: int,
        temperature: float = 1.0,
    ) -> list[list[int]]:
        """Return one reply for each (example index, prefix length) in `prefixes`.

        It is that prefix of the example's reply, continued by sampling, up to `max_tokens` in all.
        """
        prefix_ids = [examples[index].token_ids[:length] for index, length in prefixes]
        requests = [
            (examples[index].prompt_ids + ids, SamplingParams(max_tokens - length, temperature))
            for (index, length), ids in zip(prefixes, prefix_ids, strict=True)
        ]
        completions = self.sample(requests, adapter)
        return [
            ids + completion.token_ids
            for ids, completion in zip(prefix_ids, completions, strict=True)
        ]

    def search_reply(
        self,
        prompt_ids: list[int],
        adapter: LoraAdapter | None,
        beam_width: int,
        max_tokens: int,
        backward_weight: float,
    ) -> list[int]:
        """Return the token ids of the best reply by beam search, if `supports_beam_search`."""
        raise NotImplementedError(f"a {self.kind} policy does not support beam search")

    def accumulate_gradients(
        self,
        adapter: LoraAdapter | None,
        ref_adapter: LoraAdapter | None,
        examples: Sequence[LossInput],
        *,
        use_kl: bool = True,
    ) -> list[SequenceStats]:
        """Accumulate the loss's gradients on `examples`; see `model.loss.accumulate_gradients`."""
        return accumulate_gradients(self.network, adapter, ref_adapter, examples, use_kl=use_kl)

    def compute_logprobs(
        self, example: TokenizedExample, temperature: float, adapter: LoraAdapter | None
    ) -> list[float]:
        """Return the log-prob of each reply token, comparable to the logged `policy_logprobs`."""
        return self.compute_batch_logprobs([example], adapter, temperature)[0]

    def compute_batch_logprobs(
        self,
        examples: Sequence[TokenizedExample],
        adapter: LoraAdapter | None,
        temperature: float = 1.0,
    ) -> list[list[float]]:
        """Return the log-prob of each reply token, one list per example."""
        return compute_token_logprobs(self.network, examples, adapter, temperature)

    def get_trainable_parameters(self) -> list[Tensor]:
        """Return the weights that offline training updates in place: none if it uses an adapter."""
        return []

    def copy_trainable_parameters(self) -> Self:
        """Return a policy that in-place training of this one does not change."""
        return self

    def enable_train_mode(self) -> AbstractContextManager[None]:
        """Return a context for likelihood steps. It may add dropout, so it is not for scoring."""
        return nullcontext()

    def get_backward_policy(self) -> Self | None:
        """Return the policy of P(message | reply), or None if there is no backward model."""
        return None

    def to_files(self) -> dict[str, bytes]:
        """Return the files that an anchor version must store: none for a pretrained model."""
        return {}

    def initialize_adapter(self, rank: int, seed: int = 0) -> LoraAdapter:
        """Return an adapter with a zero update, on the network's device."""
        adapter = LoraAdapter.initialize(self.network.adapter_shapes, rank, seed)
        return adapter.copy(self.device)

    def load_adapter(self, data: bytes) -> LoraAdapter:
        """Return the adapter serialized in `data`, on the network's device."""
        return LoraAdapter.from_bytes(data).copy(self.device)


def _count_prefill_tokens(scheduler: Scheduler) -> int:
    generations = (*scheduler.waiting, *scheduler.running)
    return sum(len(request.pending_token_ids) for request in generations if not request.tokens)
