"""How model families mark reasoning and tool calls, as transformers response templates."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from transformers import PreTrainedTokenizerFast

type ResponseTemplate = dict[str, Any]

# After a tool call, gpt-oss and Gemma 4 end their turn with these instead of the usual token.
TOOL_CALL_STOP_TOKENS = ("<|call|>", "<|tool_response>")
_HARMONY_TURN_START = "<|start|>assistant"

# The (opening, closing) delimiters of a reasoning block: most families, Mistral, Gemma 4, Seed.
_REASONING_DELIMITERS = (
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    ("<|channel>", "<channel|>"),
    ("<seed:think>", "</seed:think>"),
)
_NAMED_CALL = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
_TOOL_CALL_FIELDS: tuple[dict[str, Any], ...] = (
    {  # Hermes, Qwen2.5, Qwen3, Granite 4, SmolLM3
        "open": "<tool_call>",
        "close": "</tool_call>",
        "content": "json",
        "transform": {"type": "function", "function": "{content}"},
    },
    {  # Qwen3-Coder, Qwen3.5
        "open_pattern": r"<tool_call>\s*<function=(?P<name>[^>\n]+)>",
        "close": "</tool_call>",
        "content": "xml-inline",
        "content_args": {
            "tag_pattern": r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"
        },
        "transform": _NAMED_CALL,
    },
    {  # Mistral 3
        "open_pattern": r"\[TOOL_CALLS\](?P<name>[\w.-]+)(?:\[CALL_ID\]\w+)?\[ARGS\]",
        "close_pattern": r"(?=\[TOOL_CALLS\])",
        "content": "json",
        "transform": _NAMED_CALL,
    },
    {  # Gemma 4
        "open_pattern": r"<\|tool_call>call:(?P<name>[\w.-]+)",
        "close": "<tool_call|>",
        "content": "json",
        "content_args": {"unquoted_keys": True, "string_delims": [['<|"|>', '<|"|>']]},
        "transform": _NAMED_CALL,
    },
)
# gpt-oss writes each part as a message on a channel. The headers between them are discarded.
_HARMONY_FIELDS: dict[str, Any] = {
    "reasoning_content": {"open": "<|channel|>analysis<|message|>", "close": "<|end|>"},
    "content": {
        "open_pattern": r"<\|channel\|>(?:final|commentary)(?: <\|constrain\|>\w+)?<\|message\|>",
        "close": "<|end|>",
    },
    "tool_calls": {
        "open_pattern": r"to=functions\.(?P<name>[\w.-]+).*?<\|message\|>",
        "content": "json",
        "transform": _NAMED_CALL,
    },
}
_MUSE_FIELDS: dict[str, Any] = {
    "reasoning_content": {"open": "to=self<|message|>", "close": "<|eom|>"},
    "content": {"open": "<|message|>", "close": "<|eom|>"},
}
# For each such format: a literal that identifies its chat template, an answer's header, its fields.
_CHANNEL_FORMATS = (
    ("<|channel|>final", "<|channel|>final<|message|>", _HARMONY_FIELDS),
    ("to=self<|message|>", " to=user<|message|>", _MUSE_FIELDS),
)


def iter_response_templates(
    tokenizer: PreTrainedTokenizerFast, control_tokens: Collection[str]
) -> Iterator[ResponseTemplate]:
    """Yield the templates that may fit the model, the tokenizer's own first.

    They differ in their tool calls, so the caller must test each against the chat template.
    """
    if tokenizer.response_template:
        yield tokenizer.response_template
    chat_template = str(tokenizer.chat_template)
    for literal, _, channel_fields in _CHANNEL_FORMATS:
        if literal in chat_template:
            yield {"start_anchor": _HARMONY_TURN_START, "fields": channel_fields}
            return
    fields: dict[str, Any] = {"content": {}}
    for opening, closing in _REASONING_DELIMITERS:
        if opening in chat_template or closing in chat_template or closing in control_tokens:
            # Gemma 4 names the channel after the delimiter.
            fields["reasoning_content"] = {
                "open": [opening, "<|channel>thought"] if opening == "<|channel>" else opening,
                "close": closing,
            }
            break
    for tool_field in _TOOL_CALL_FIELDS:
        all_fields = fields | {"tool_calls": tool_field}
        delimiter_text = get_delimiter_text(all_fields)
        # Text cannot contain a control token, so the last one that is no delimiter starts the turn.
        anchors = [
            re.escape(token)
            for token in control_tokens
            if token in chat_template and token not in delimiter_text
        ]
        yield {"start_anchor_pattern": "|".join(anchors) or r"\Z", "fields": all_fields}


def get_delimiter_text(fields: dict[str, Any]) -> str:
    """Return a text that contains each token in the literals and patterns of `fields`."""
    return str(fields).replace("\\", "")


def get_reasoning_end(prompt_text: str, chat_template: str) -> str:
    """Return the text that leads from the end of `prompt_text` to the answer, without reasoning.

    It is empty unless the generation prompt leaves the model in a reasoning block or a header.
    """
    for literal, answer_header, _ in _CHANNEL_FORMATS:
        if literal in chat_template:
            return answer_header
    for opening, closing in _REASONING_DELIMITERS:
        if prompt_text.rstrip().endswith(opening):
            return f"\n{closing}\n\n"
    return ""
