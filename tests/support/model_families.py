"""Chat templates that imitate model families, and replies in each family's format."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.tiny_model import build_tokenizer

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_QWEN_TOKENS = "<think> </think> <tool_call> </tool_call>"


@dataclass(frozen=True)
class Family:
    special_tokens: str = ""
    added_tokens: str = ""  # control tokens without the `special` flag
    reply: str = "Hello!"  # the answer "Hello!", after the reasoning "User greets." if it has any
    tool_call: str | None = None  # get_weather(city="Oslo", days=2)


FAMILIES = {
    "strict": Family(),
    "gemma3": Family("<start_of_turn> <end_of_turn>"),
    "phi4": Family("<|end|>", "<|system|> <|user|> <|assistant|>"),
    "qwen3": Family(
        added_tokens=_QWEN_TOKENS,
        reply="<think>\nUser greets.</think>\n\nHello!",
        tool_call='<tool_call>\n{"name": "get_weather", "arguments": {"city": "Oslo", "days": 2}}'
        "\n</tool_call>",
    ),
    "qwen3.5": Family(
        added_tokens=_QWEN_TOKENS,
        reply="User greets.</think>\n\nHello!",
        tool_call="<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
    ),
    "deepseek-r1": Family(
        added_tokens="<|User|> <|Assistant|> <think> </think>",
        reply="User greets.</think>\n\nHello!",
    ),
    "gpt-oss": Family(
        "<|start|> <|end|> <|message|> <|channel|> <|constrain|> <|call|> <|return|>",
        reply="<|channel|>analysis<|message|>User greets.<|end|>"
        "<|start|>assistant<|channel|>final<|message|>Hello!",
        tool_call="<|channel|>commentary to=functions.get_weather <|constrain|>json<|message|>"
        '{"city": "Oslo", "days": 2}<|call|>',
    ),
    "muse": Family(
        "<|start|> <|message|> <|eom|> <|eot|>",
        reply=" to=self<|message|>User greets.<|eom|><|start|>assistant to=user<|message|>Hello!",
    ),
    "mistral3": Family(
        "[INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [ARGS] [THINK] [/THINK]",
        reply="[THINK]User greets.[/THINK]Hello!",
        tool_call='[TOOL_CALLS]get_weather[ARGS]{"city": "Oslo", "days": 2}',
    ),
}


def build_family_tokenizer(name):
    tokenizer = build_tokenizer((_TEMPLATE_DIRECTORY / f"{name}.jinja").read_text().strip())
    tokenizer.add_tokens(FAMILIES[name].special_tokens.split(), special_tokens=True)
    tokenizer.add_tokens(FAMILIES[name].added_tokens.split())
    return tokenizer
