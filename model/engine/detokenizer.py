"""Incremental detokenization with stop strings."""

from collections.abc import Sequence

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from model.text.renderer import Renderer, ReplyParser, ReplyText
from model.types import DEFAULT_CHAT_OPTIONS, ChatOptions, TokenizedExample, ToolCall

_CONTEXT_TOKEN_COUNT = 8  # enough to hold a whole character


def create_reply_parser(
    renderer: Renderer, prompt_ids: Sequence[int], options: ChatOptions = DEFAULT_CHAT_OPTIONS
) -> ReplyParser:
    """Return `renderer`'s parser for the reply to `prompt_ids`, or else a plain one."""
    context_ids = prompt_ids[-_CONTEXT_TOKEN_COUNT:] if options.continue_final_message else ()
    parser = renderer.create_reply_parser(prompt_ids, options)
    return parser or PlainReplyParser(renderer.tokenizer, context_ids)


def decode_answer_tokens(renderer: Renderer, example: TokenizedExample) -> list[str]:
    """Return the text that each of `example.token_ids` adds to the answer: none for reasoning."""
    parser = create_reply_parser(renderer, example.prompt_ids)
    texts = [
        "" if token_id in renderer.stop_ids else parser.add_token(token_id).answer
        for token_id in example.token_ids
    ]
    if texts:
        texts[-1] += parser.flush(is_truncated=True).answer
    return texts


class PlainReplyParser:
    """A `ReplyParser` for a reply that is all answer. It buffers incomplete characters.

    The reply continues `context_ids`: without them, SentencePiece would drop its leading space.
    """

    is_finished = False

    def __init__(self, tokenizer: Tokenizer, context_ids: Sequence[int] = ()) -> None:
        self.tool_calls: list[ToolCall] = []
        self._tokenizer = tokenizer
        self._token_ids = list(context_ids)
        self._decode_stream = DecodeStream(self._token_ids, skip_special_tokens=True)
        self._decoded_length = len(tokenizer.decode(self._token_ids, skip_special_tokens=True))

    def add_token(self, token_id: int) -> ReplyText:
        self._token_ids.append(token_id)
        text = self._decode_stream.step(self._tokenizer, token_id) or ""
        self._decoded_length += len(text)
        return ReplyText(text, "")

    def flush(self, *, is_truncated: bool) -> ReplyText:
        full_text = self._tokenizer.decode(self._token_ids, skip_special_tokens=True)
        return ReplyText(full_text[self._decoded_length :], "")


class IncrementalDetokenizer:
    """Buffers the answer's text while it may be the start of one of `stop_strings`."""

    def __init__(self, parser: ReplyParser, stop_strings: Sequence[str]) -> None:
        self.parser = parser
        self._stop_strings = stop_strings
        self._buffer = ""
        self.text = ""  # the answer emitted so far
        self.reasoning = ""
        self.stopped = False  # whether a stop string has occurred, or the parser ended the reply

    def add_token(self, token_id: int) -> ReplyText:
        """Return the text that `token_id` makes final, which may be empty."""
        answer, reasoning = self.parser.add_token(token_id)
        self._buffer += answer
        self.reasoning += reasoning
        self.stopped = self.parser.is_finished
        length = len(self._buffer) if self.stopped else self._find_partial_stop_string()
        return ReplyText(self._emit_text(length), reasoning)

    def flush(self, *, is_truncated: bool) -> ReplyText:
        """Return the remaining text, without a trailing incomplete character."""
        if self.stopped:
            return ReplyText("", "")
        answer, reasoning = self.parser.flush(is_truncated=is_truncated)
        self._buffer += answer.rstrip("\ufffd")
        self.reasoning += reasoning
        return ReplyText(self._emit_text(len(self._buffer)), reasoning)

    def _find_partial_stop_string(self) -> int:
        """Return the start of the longest buffer suffix that is a prefix of a stop string."""
        for start in range(len(self._buffer)):
            suffix = self._buffer[start:]
            if any(stop.startswith(suffix) for stop in self._stop_strings):
                return start
        return len(self._buffer)

    def _emit_text(self, length: int) -> str:
        """Pop `length` characters from the buffer, or those before its first stop string."""
        stop_indices = [
            self._buffer.index(stop) for stop in self._stop_strings if stop in self._buffer
        ]
        if stop_indices:
            self.stopped = True
            length = min(stop_indices)
        emitted = self._buffer[:length]
        self._buffer = self._buffer[length:]
        self.text += emitted
        return emitted
