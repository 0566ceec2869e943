"""Separates a leading <think> block from a streamed reply, for servers that leave it inline."""

from typing import Literal

_OPEN_TAG = "<think>"
_CLOSE_TAG = "</think>"


class ThinkTagSplitter:
    def __init__(self) -> None:
        self._state: Literal["start", "reasoning", "separator", "answer"] = "start"
        self._buffer = ""  # may be the beginning of a tag

    def split_text(self, text: str, *, is_last: bool = False) -> tuple[str, str]:
        """Return the (answer, reasoning) that `text` makes final."""
        text = self._buffer + text
        self._buffer = ""
        reasoning = ""
        if self._state == "start":
            if text.lstrip().startswith(_OPEN_TAG):
                self._state = "reasoning"
                text = text.partition(_OPEN_TAG)[2]
            elif _OPEN_TAG.startswith(text.lstrip()) and not is_last:
                self._buffer = text
                return "", ""
            else:
                self._state = "answer"
        if self._state == "reasoning":
            reasoning, close_tag, text = text.partition(_CLOSE_TAG)
            if close_tag:
                self._state = "separator"
            elif not is_last:
                self._buffer = reasoning[-len(_CLOSE_TAG) :]
                reasoning = reasoning[: -len(_CLOSE_TAG)]
        if self._state == "separator" and (text := text.lstrip()):
            self._state = "answer"
        return text, reasoning
