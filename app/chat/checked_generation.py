"""Withholds a grounded reply's text until its facts are checked against the passage."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from app.chat.output_listeners import FallbackCompletion
from app.chat.reply_plan import ReplyPlan
from app.errors import RequestError, RetryableError
from app.serving.backends.http_client import CONTEXT_OVERFLOW_CODE
from app.store.tables import ReplySource
from model.engine.generation import Delta, GenerationEvent
from model.text.facts import FactChecker
from model.types import Completion, SamplingParams, Token

# A period after a digit may belong to a list marker or a date, so only a line break ends those.
_SENTENCE_END_PATTERN = re.compile(r"""(?:\n|[\u3002\uff01\uff1f]|\D[.!?]["')\]]*)\Z""")


@dataclass(frozen=True)
class ExcerptCompletion(Completion):
    """A reply that ends with the excerpt in place of generated text. It has no tokens."""

    rejected: Completion | None = None  # the generation that failed the check, for training


def get_source(plan: ReplyPlan, completion: Completion) -> ReplySource:
    """Return the source of a finished reply, which differs from `plan`'s after a failed check."""
    if isinstance(completion, FallbackCompletion):
        return "fallback"
    return "excerpt" if isinstance(completion, ExcerptCompletion) else plan.source


class CheckedListener:
    """A generation's listener that forwards only text whose facts `checker` finds in the passage.

    At an unsupported fact, it calls `cancel_generation` and ends the reply with `excerpt`. Unless
    `is_streamed`, nothing has been sent by then, so the excerpt is the whole reply. It also
    ends with `excerpt` if a backend is unavailable.
    """

    def __init__(
        self,
        listener: Callable[[GenerationEvent], None],
        checker: FactChecker,
        excerpt: str,
        sampling: SamplingParams,
        cancel_generation: Callable[[], None],
        *,
        is_streamed: bool,
    ) -> None:
        self._listener = listener
        self._checker = checker
        self._excerpt = excerpt
        self._sampling = sampling
        self._cancel_generation = cancel_generation
        self._is_streamed = is_streamed
        self._withheld_deltas: list[Delta] = []
        self._sent_text = ""
        self._sent_tokens: list[Token] = []
        self._text = ""  # sent and withheld
        self._is_rejected = False

    def __call__(self, event: GenerationEvent) -> None:
        if isinstance(event, Exception):
            self._listener(self._send_excerpt() if _allows_excerpt(event) else event)
        elif isinstance(event, Completion):
            self._listener(self._finish_reply(event))
        elif not self._is_rejected:
            if self._ends_sentence(event.text):
                self._check_sentences()
            self._withheld_deltas.append(event)
            self._text += event.text

    def _ends_sentence(self, next_text: str) -> bool:
        """Return whether the text so far ends a sentence: "example." and "com" do not."""
        if not (next_text and self._text.strip() and _SENTENCE_END_PATTERN.search(self._text[-8:])):
            return False
        return next_text[0].isspace() or self._text[-1] in "\n\u3002\uff01\uff1f"

    def _check_sentences(self) -> None:
        if self._checker.find_unsupported_facts(self._text):
            self._is_rejected = True
            self._cancel_generation()
        elif self._is_streamed:
            self._send_withheld_deltas()

    def _send_withheld_deltas(self) -> None:
        for delta in self._withheld_deltas:
            self._listener(delta)
        self._sent_text = self._text
        self._sent_tokens += [delta.token for delta in self._withheld_deltas if delta.token]
        self._withheld_deltas.clear()

    def _finish_reply(self, completion: Completion) -> Completion:
        """Send the rest of the reply, and return the completion whose text the deltas join to."""
        if not self._is_rejected:
            if completion.finish_reason == "cancelled":
                return replace(completion, text=self._sent_text, tokens=self._sent_tokens)
            if self._text.strip() and not self._checker.find_unsupported_facts(self._text):
                self._send_withheld_deltas()
                return completion
        return self._send_excerpt(completion)

    def _send_excerpt(self, rejected: Completion | None = None) -> Completion:
        ending = f"\n\n{self._excerpt}" if self._sent_text else self._excerpt
        self._listener(Delta(None, ending))
        text = self._sent_text + ending
        return ExcerptCompletion([], [], text, "stop", self._sampling, rejected=rejected)


def _allows_excerpt(error: Exception) -> bool:
    """Return whether `error` is a backend's outage or overflow, and no fault of the request."""
    is_overflow = isinstance(error, RequestError) and error.code == CONTEXT_OVERFLOW_CODE
    return is_overflow or isinstance(error, RetryableError)
