"""The state of one reply during generation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random, getrandbits
from typing import Any

from model.engine.detokenizer import IncrementalDetokenizer, create_reply_parser
from model.engine.sampler import SamplingState, TokenConstraint
from model.nn.lora import LoraAdapter
from model.text.renderer import Renderer
from model.types import (
    DEFAULT_CHAT_OPTIONS,
    ChatOptions,
    Completion,
    FinishReason,
    Message,
    SamplingParams,
    Token,
)


@dataclass(frozen=True)
class Delta:
    token: Token | None  # None for text that was not generated
    text: str  # the text that this token made final; may be empty
    reasoning: str = ""  # likewise, of the reasoning. Tool calls arrive only in the completion.
    reported_logprobs: tuple[Mapping[str, Any], ...] = ()  # as in `Completion`


# A listener receives any number of deltas, and then one completion or one exception.
GenerationEvent = Delta | Completion | Exception


class Generation:
    def __init__(
        self,
        renderer: Renderer,
        prompt_ids: list[int],
        sampling: SamplingParams,
        adapter: LoraAdapter | None,
        listener: Callable[[GenerationEvent], None],
        seed: int | None = None,
        *,
        messages: Sequence[Message] = (),
        chat_options: ChatOptions = DEFAULT_CHAT_OPTIONS,
        constraint: TokenConstraint | None = None,
    ) -> None:
        """`seed` applies if `sampling.seed` is None. Unlike that, it leaves prefix caching on.

        `messages` is the prompt for a backend that renders it itself. `constraint` enforces
        `chat_options.response_format` in the local engine.
        """
        self.messages = messages
        self.chat_options = chat_options
        self._constraint = constraint
        self.prompt_ids = prompt_ids
        self.sampling = sampling
        self.adapter = adapter  # never reassigned, so one version generates the whole reply
        self.listener = listener
        self.pending_token_ids = list(prompt_ids)  # not yet fed to the model
        self.tokens: list[Token] = []
        self.cancelled = False
        self.stop_ids = frozenset() if sampling.ignore_eos else renderer.stop_ids
        parser = create_reply_parser(renderer, prompt_ids, chat_options)
        self._detokenizer = IncrementalDetokenizer(parser, sampling.stop)
        if sampling.seed is not None:
            self._rng = Random(str(sampling.seed))  # as an int, -n and n would be the same seed
        else:
            self._rng = Random(getrandbits(64) if seed is None else seed)

    def cancel(self) -> None:
        """Stop at the next step. Thread-safe."""
        self.cancelled = True

    def next_sampling_state(self) -> SamplingState:
        """Return the sampler's input for the next token. Consumes one random number."""
        uniform = self._rng.random()
        return SamplingState(self.sampling, self.tokens, uniform, self.prompt_ids, self._constraint)

    def append_token(self, token: Token) -> FinishReason | None:
        """Append `token` and emit its delta. Return the finish reason if it ends the reply."""
        self.tokens.append(token)
        self.pending_token_ids = [token.id]
        is_stop_token = token.id in self.stop_ids
        is_at_limit = len(self.tokens) >= self.sampling.max_tokens
        text, reasoning = ("", "") if is_stop_token else self._detokenizer.add_token(token.id)
        if is_stop_token or is_at_limit:
            remainder = self._detokenizer.flush(is_truncated=not is_stop_token)
            text += remainder.answer
            reasoning += remainder.reasoning
        self.listener(Delta(token, text, reasoning))
        if is_stop_token or self._detokenizer.stopped:
            return "stop"
        return "length" if is_at_limit else None

    def finish(self, reason: FinishReason) -> None:
        """Emit the completion, which is the last event."""
        completion = Completion(
            self.prompt_ids,
            self.tokens,
            self._detokenizer.text,
            reason,
            self.sampling,
            reasoning=self._detokenizer.reasoning,
            tool_calls=tuple(self._detokenizer.parser.tool_calls),
        )
        self.listener(completion)

    def emit_tokens(self, tokens: Sequence[Token]) -> None:
        """Stream and finish a reply whose `tokens` were computed outside the engine."""
        for token in tokens:
            if reason := self.append_token(token):
                self.finish(reason)
                return
        self.finish("length")
