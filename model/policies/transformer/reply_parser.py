"""Separates a generated reply into its answer, reasoning and tool calls, token by token."""

import json
from collections.abc import Sequence
from secrets import token_hex
from typing import Any

from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_parsing import ResponseParser

from model.policies.transformer.reply_formats import ResponseTemplate, get_delimiter_text
from model.text.renderer import ReplyText
from model.types import ChatOptions, ToolCall

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_TOOL_FIELD = "tool_calls"
_INVALID_CALL_EVENT = {"type": "region_close", "field": _TOOL_FIELD, "value": None}


class ReplySyntax:
    """A model's response template, prepared for requests with and without tools."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, template: ResponseTemplate) -> None:
        self._tokenizer = tokenizer
        self._template = template
        fields = dict(template["fields"])
        fields.pop(_TOOL_FIELD, None)
        self._template_without_tools = template | {"fields": fields}
        self.has_reasoning = any(name in fields for name in _REASONING_FIELDS)
        added_tokens = tokenizer.backend_tokenizer.get_added_tokens_decoder()
        delimiter_text = get_delimiter_text(template["fields"])
        # The parser would return these special tokens as text.
        self.skipped_ids = frozenset(
            token_id
            for token_id, token in added_tokens.items()
            if token.special and token.content not in delimiter_text
        )

    def create_parser(self, prompt_ids: Sequence[int], options: ChatOptions) -> ResponseParser:
        """Return a transformers parser of token ids, in the state in which the prompt ends."""
        return ResponseParser(
            self._template if options.tools else self._template_without_tools,
            prefix=list(prompt_ids),
            tools=[tool.to_json() for tool in options.tools],
            tokenizer=self._tokenizer,
        )


class TemplateReplyParser:
    """A `ReplyParser`. A tool call that is malformed, truncated or not offered becomes text."""

    def __init__(
        self, syntax: ReplySyntax, prompt_ids: Sequence[int], options: ChatOptions
    ) -> None:
        self._syntax = syntax
        self._options = options
        self._parser = syntax.create_parser(prompt_ids, options)
        self._call_text = ""  # of the tool call that is being generated
        self._has_answer = options.continue_final_message
        self._has_reasoning = False
        self.tool_calls: list[ToolCall] = []

    @property
    def is_finished(self) -> bool:
        return bool(self.tool_calls) and not self._options.parallel_tool_calls

    def add_token(self, token_id: int) -> ReplyText:
        if token_id in self._syntax.skipped_ids:
            return ReplyText("", "")
        try:
            events = self._parser.feed([token_id])
        except ValueError:
            # The parser cannot leave a region that it fails to parse.
            self._parser = self._syntax.create_parser([], self._options)
            events = [_INVALID_CALL_EVENT]
        return self._process_events(events)

    def flush(self, *, is_truncated: bool) -> ReplyText:
        try:
            _, events = self._parser.finalize()
        except ValueError:
            events = [_INVALID_CALL_EVENT]
        if is_truncated and self._call_text:  # a partial call may parse, but lacks arguments
            events = [event for event in events if event["type"] != "region_close"]
            events.append(_INVALID_CALL_EVENT)
        return self._process_events(events)

    def _process_events(self, events: list[dict[str, Any]]) -> ReplyText:
        answer = ""
        reasoning = ""
        for event in events:
            text = event.get("text", "")
            if event["field"] in _REASONING_FIELDS:
                reasoning += text
            elif event["field"] == "content":
                answer += text
            elif event["field"] == _TOOL_FIELD:
                self._call_text += text
                if event["type"] == "region_close":
                    answer += self._finish_tool_calls(event["value"])
        # Whitespace separates the parts, and belongs to none of them.
        answer = answer if self._has_answer else answer.lstrip()
        reasoning = reasoning if self._has_reasoning else reasoning.lstrip()
        self._has_answer |= bool(answer)
        self._has_reasoning |= bool(reasoning)
        return ReplyText(answer, reasoning)

    def _finish_tool_calls(self, value: Any) -> str:
        """Record the calls in the parsed `value`. If one is invalid, return their text instead."""
        call_text = self._call_text
        self._call_text = ""
        tool_names = [tool.name for tool in self._options.tools]
        tool_calls = []
        for call in value if isinstance(value, list) else [value]:
            match call:
                case {"function": {"name": name} as function} if name in tool_names:
                    arguments = function.get("arguments", {})
                case _:
                    return call_text
            if not isinstance(arguments, dict):
                return call_text
            encoded_arguments = json.dumps(arguments, ensure_ascii=False)
            tool_calls.append(ToolCall(f"call_{token_hex(12)}", name, encoded_arguments))
        self.tool_calls += tool_calls
        self._has_answer = False
        return ""
