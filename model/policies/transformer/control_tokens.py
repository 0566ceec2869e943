"""Decides which added tokens are control tokens, and keeps message text from producing them."""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from transformers import PreTrainedTokenizerFast

from model.text.renderer import SENTINEL

# Some vocabularies, such as Gemma's, have these tags as added tokens for ordinary text.
_HTML_TAG_PATTERN = re.compile(
    r"</?(a|b|blockquote|body|br|caption|code|div|em|footer|h[1-6]|html|i|iframe|img|li|ol|p|pre"
    r"|s|span|strong|sub|sup|table|tbody|td|tfoot|th|thead|tr|u|ul)>"
)
_MARKUP_PATTERN = re.compile(r"<.+>|\[.+\]")
_DELETION_PATTERN = re.compile(r"""replace\(\s*["']([^"']+)["']\s*,\s*(?:""|'')\s*\)""")
_NEVER_MATCHES = "(?!)"


def find_control_tokens(tokenizer: PreTrainedTokenizerFast) -> dict[int, str]:
    """Return the added tokens that may structure a chat, by id.

    The `special` flag is not enough: `<think>` and `<tool_call>` often lack it, and a template can
    concatenate a token from pieces. So any bracketed token counts, unless it is an HTML tag.
    """
    template = str(tokenizer.chat_template)
    declared_tokens = set(tokenizer.chat_control_tokens or ())

    def is_control(text: str, is_special: bool) -> bool:
        if is_special or text in declared_tokens:
            return True
        is_markup = _MARKUP_PATTERN.fullmatch(text) and not _HTML_TAG_PATTERN.fullmatch(text)
        return bool(is_markup) or text in template

    return {
        token_id: token.content
        for token_id, token in tokenizer.backend_tokenizer.get_added_tokens_decoder().items()
        if token.content.strip() and is_control(token.content, token.special)
    }


class ControlTokenEscaper:
    """Inserts `SENTINEL` after the first character of each occurrence of `control_tokens`.

    It also marks each string that `template` deletes, such as SmolLM3's "/no_think", since the
    text on its two sides could otherwise join into a control token.
    """

    def __init__(self, control_tokens: Iterable[str], template: str) -> None:
        any_token = _build_trie_pattern(sorted(control_tokens)) or _NEVER_MATCHES
        any_deleted = _build_trie_pattern(sorted(_DELETION_PATTERN.findall(template)))
        self._start_pattern = re.compile(
            rf"((?={any_token}).|\S(?={any_deleted or _NEVER_MATCHES}))", re.DOTALL
        )

    def escape_text(self, text: str) -> str:
        return self._start_pattern.sub(rf"\1{SENTINEL}", text)

    def escape_json(self, value: Any) -> Any:
        """Return the JSON `value` with each of its strings escaped, including the keys."""
        if isinstance(value, str):
            return self.escape_text(value)
        if isinstance(value, Mapping):
            return {self.escape_text(key): self.escape_json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.escape_json(item) for item in value]
        return value


def _build_trie_pattern(sorted_texts: list[str]) -> str:
    """Return a regex that matches where one of `sorted_texts` starts.

    Common prefixes are factored out, because `re` tries a flat alternation's branches one by one.
    """
    if not sorted_texts or not sorted_texts[0]:
        return ""
    branches = [
        re.escape(character) + _build_trie_pattern([text[1:] for text in texts])
        for character, texts in groupby(sorted_texts, key=lambda text: text[0])
    ]
    return branches[0] if len(branches) == 1 else f"(?:{'|'.join(branches)})"
