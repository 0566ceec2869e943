"""Renders prompts with a pretrained model's chat template."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import count, takewhile
from operator import eq
from typing import Any

from jinja2 import TemplateError
from tokenizers import Tokenizer, decoders
from transformers import PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

from model.errors import PromptError, PromptTooLongError
from model.policies.transformer.control_tokens import ControlTokenEscaper, find_control_tokens
from model.policies.transformer.rag_prompt import get_assistant_prefill
from model.policies.transformer.reply_formats import (
    TOOL_CALL_STOP_TOKENS,
    get_reasoning_end,
    iter_response_templates,
)
from model.policies.transformer.reply_parser import ReplySyntax, TemplateReplyParser
from model.policies.transformer.turns import TurnRules, remove_earlier_reasoning
from model.text.renderer import SENTINEL, Prompt, Renderer, ReplyParser, replace_surrogates
from model.types import DEFAULT_CHAT_OPTIONS, ChatOptions, Message, Tool, ToolCall

_CHARACTER_TO_BYTE = {character: byte for byte, character in bytes_to_unicode().items()}
# OpenAI's `reasoning_effort` -> the values to try, since each chat template accepts only some.
_REASONING_EFFORTS = {
    "minimal": ("low", "medium", "high"),
    "low": ("low", "medium", "high"),
    "medium": ("medium", "high"),
    "high": ("high", "xhigh"),
    "xhigh": ("high", "xhigh"),
    "max": ("high", "xhigh"),
}
_PROBE_QUESTION = Message("user", "Hi")
_PROBE_PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "description": "A city."}},
    "required": ["city"],
}
_PROBE_TOOL = Tool("probe_tool", "TOOL-PROBE", _PROBE_PARAMETERS)
_PROBE_CALL = ToolCall("probe", _PROBE_TOOL.name, '{"city": "Oslo"}')


class ChatTemplateRenderer(Renderer):
    """Messages, tool results and tool definitions never become control tokens.

    `SENTINEL` is inserted into each control string in them, and the segments between sentinels
    are tokenized separately.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerFast, eos_ids: Iterable[int] = ()) -> None:
        self._chat_tokenizer = tokenizer
        self.tokenizer: Tokenizer = tokenizer.backend_tokenizer
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self._template = tokenizer.get_chat_template()
        self.template_hash = sha256(self._template.encode()).hexdigest()
        self._added_token_ids = frozenset(self.tokenizer.get_added_tokens_decoder())
        self._control_tokens = find_control_tokens(tokenizer)
        self._escaper = ControlTokenEscaper(self._control_tokens.values(), self._template)
        self._turn_rules = TurnRules.probe(self._apply_template)
        self._reasoning_end = get_reasoning_end(
            self._apply_template([_PROBE_QUESTION]), self._template
        )
        self.end_of_turn_id = self._find_end_of_turn_id()
        stop_ids = {self.end_of_turn_id, tokenizer.eos_token_id, *eos_ids}
        stop_ids.update(map(self.tokenizer.token_to_id, TOOL_CALL_STOP_TOKENS))
        self.stop_ids = frozenset(token_id for token_id in stop_ids if token_id is not None)
        templates = iter_response_templates(tokenizer, self._control_tokens.values())
        syntaxes = [ReplySyntax(tokenizer, template) for template in templates]
        tool_syntax = next(filter(self._parses_tool_call, syntaxes), None)
        self.supports_tools = tool_syntax is not None
        self._syntax = tool_syntax or syntaxes[0]

    def render_prompt(
        self,
        messages: Sequence[Message],
        max_tokens: int,
        options: ChatOptions = DEFAULT_CHAT_OPTIONS,
    ) -> Prompt:
        """Return a prompt of at most `max_tokens` tokens, dropping the oldest turns if needed.

        System messages and the last user turn always remain. If they exceed `max_tokens`, raises
        `PromptTooLongError`.
        """
        messages = remove_earlier_reasoning(messages, options)
        token_ids = self._encode_prompt(messages, options)
        if len(token_ids) <= max_tokens:
            return Prompt(tuple(messages), token_ids)

        def drop_turns_before(start: int) -> tuple[Message, ...]:
            system_messages = (message for message in messages[:start] if message.role == "system")
            return (*system_messages, *messages[start:])

        def count_tokens(start: int) -> int:
            return len(self._encode_prompt(drop_turns_before(start), options))

        starts = [index for index, message in enumerate(messages) if message.role == "user"] or [0]
        min_token_count = count_tokens(starts[-1])
        if min_token_count > max_tokens:
            raise PromptTooLongError(min_token_count, max_tokens)
        first_fit = bisect_left(starts, True, key=lambda start: count_tokens(start) <= max_tokens)
        truncated = drop_turns_before(starts[first_fit])
        return Prompt(truncated, self._encode_prompt(truncated, options))

    def create_reply_parser(
        self, prompt_ids: Sequence[int], options: ChatOptions = DEFAULT_CHAT_OPTIONS
    ) -> ReplyParser | None:
        has_parts = self._syntax.has_reasoning or (self.supports_tools and options.tools)
        if options.response_format or not has_parts:
            return None
        return TemplateReplyParser(self._syntax, prompt_ids, options)

    def encode_reply(self, text: str) -> list[int]:
        """The ids first end any reasoning block that the prompt opens: `text` is an answer."""
        text_ids = self._encode_text(self._reasoning_end + self._escaper.escape_text(text))
        return [*text_ids, self.end_of_turn_id]

    def get_token_bytes(self, token_id: int) -> bytes:
        token = self.tokenizer.id_to_token(token_id) or ""
        if token_id in self._added_token_ids:
            return token.replace("\u2581", " ").encode()
        is_byte_level = isinstance(self.tokenizer.decoder, decoders.ByteLevel)
        if is_byte_level and set(token) <= _CHARACTER_TO_BYTE.keys():
            return bytes(_CHARACTER_TO_BYTE[character] for character in token)
        if byte_fallback := re.fullmatch("<0x([0-9A-F]{2})>", token):
            return bytes.fromhex(byte_fallback[1])
        return token.replace("\u2581", " ").encode()

    def _encode_prompt(self, messages: Sequence[Message], options: ChatOptions) -> list[int]:
        effort = self._choose_reasoning_effort(options)
        turns = self._turn_rules.normalize_turns(messages)
        text = self._apply_template(turns, options, effort=effort)
        if options.continue_final_message:
            return self._encode_text(text)
        reasoning_end = get_reasoning_end(text, self._template)
        if options.response_format or options.reasoning_effort == "none":
            text += reasoning_end
        elif reasoning_end or (self._syntax.has_reasoning and effort):
            return self._encode_text(text)  # the prefill would become reasoning, or prevent it
        if not (options.response_format or options.tools):
            text += get_assistant_prefill(messages)
        return self._encode_text(text)

    def _choose_reasoning_effort(self, options: ChatOptions) -> str | None:
        """Return the template's nearest effort, or None to turn reasoning off where it can be."""
        if options.response_format:
            return None  # the grammar applies from the first token
        for effort in _REASONING_EFFORTS.get(options.reasoning_effort or "none", ()):
            with suppress(PromptError):
                self._apply_template([_PROBE_QUESTION], effort=effort)
                return effort
        return None

    def _apply_template(
        self,
        messages: Sequence[Message],
        options: ChatOptions = DEFAULT_CHAT_OPTIONS,
        *,
        effort: str | None = None,
        add_generation_prompt: bool = True,
    ) -> str:
        variables: dict[str, Any] = {"enable_thinking": False}
        if effort:
            variables = {"enable_thinking": True, "thinking": True, "reasoning_effort": effort}
        try:
            text = self._chat_tokenizer.apply_chat_template(
                self._escaper.escape_json(_convert_messages(messages)),
                tools=self._escaper.escape_json([tool.to_json() for tool in options.tools]) or None,
                tokenize=False,
                add_generation_prompt=add_generation_prompt and not options.continue_final_message,
                continue_final_message=options.continue_final_message,
                **variables,
            )
        except (TemplateError, TypeError, RecursionError) as error:
            raise PromptError(f"the model's chat template refuses them: {error}") from error
        except ValueError as error:  # its message quotes the prompt, and so the system prompt
            raise PromptError("the model's chat template cannot render them") from error
        return str(text)

    def _encode_text(self, text: str) -> list[int]:
        # An encoding costs about 750 bytes even if it is empty, and users can send many sentinels.
        segments = [segment for segment in text.split(SENTINEL) if segment]
        # The template adds the BOS token itself. The batch call releases the GIL.
        encodings = self.tokenizer.encode_batch_fast(segments, add_special_tokens=False)
        return [token_id for encoding in encodings for token_id in encoding.ids]

    def _find_end_of_turn_id(self) -> int:
        """Return the control token that the template puts after a reply, which may not be EOS."""
        probe = [_PROBE_QUESTION, Message("assistant", "REPLY-PROBE")]
        text = self._apply_template(probe, add_generation_prompt=False)
        suffix_ids = self._encode_text(text.partition("REPLY-PROBE")[2])
        control_ids = (token_id for token_id in suffix_ids if token_id in self._control_tokens)
        return next(control_ids, self._chat_tokenizer.eos_token_id)

    def _parses_tool_call(self, syntax: ReplySyntax) -> bool:
        """Return whether the template renders tools and results, and `syntax` reads its calls."""
        options = ChatOptions(tools=(_PROBE_TOOL,))
        call = Message("assistant", "", (_PROBE_CALL,))
        result = Message("tool", "RESULT-PROBE", tool_call_id=_PROBE_CALL.id)
        try:
            prompt = self._apply_template([_PROBE_QUESTION], options)
            call_text = self._apply_template(
                [_PROBE_QUESTION, call], options, add_generation_prompt=False
            )
            result_text = self._apply_template([_PROBE_QUESTION, call, result], options)
        except PromptError:
            return False
        if _PROBE_TOOL.description not in prompt or result.content not in result_text:
            return False
        prompt_ids = self._encode_text(prompt)
        call_ids = self._encode_text(call_text)
        # The generation prompt can end with a reasoning block that a finished turn lacks.
        shared_length = sum(takewhile(bool, map(eq, prompt_ids, call_ids, strict=False)))
        parser = TemplateReplyParser(syntax, call_ids[:shared_length], options)
        for token_id in takewhile(lambda id_: id_ not in self.stop_ids, call_ids[shared_length:]):
            parser.add_token(token_id)
        parser.flush(is_truncated=False)
        return [parsed.arguments for parsed in parser.tool_calls] == [_PROBE_CALL.arguments]


def _convert_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    """Return `messages` in the format of chat templates.

    Tool calls are renumbered, because Mistral's templates require ids of 9 letters or digits.
    """
    conversation = []
    result_fields: dict[str | None, dict[str, str]] = {}
    call_ids = (f"call{index:05d}" for index in count())
    for message in messages:
        fields: dict[str, Any] = {"role": message.role, "content": message.content}
        for call, call_id in zip(message.tool_calls, call_ids, strict=False):
            result_fields[call.id] = {"tool_call_id": call_id, "name": call.name}
            function = {"name": call.name, "arguments": _parse_arguments(call)}
            tool_call = {"id": call_id, "type": "function", "function": function}
            fields.setdefault("tool_calls", []).append(tool_call)
        conversation.append(fields | result_fields.get(message.tool_call_id, {}))
    return conversation


def _parse_arguments(call: ToolCall) -> Any:
    try:
        # JSON escapes can encode lone surrogates, which tokenizers reject.
        arguments = json.dumps(json.loads(call.arguments or "{}"), ensure_ascii=False)
    except ValueError as error:
        raise PromptError(f"the arguments of tool call {call.id} are not JSON") from error
    return json.loads(replace_surrogates(arguments))
