"""Removes the reasoning that a model writes before its reply."""

import re

_TAGS = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "thought", "reasoning")),
    ("<seed:think>", "</seed:think>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),  # gpt-oss
    ("<|channel>thought", "<channel|>"),  # Gemma
    ("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    ("[THINK]", "[/THINK]"),  # Mistral
    ("◁think▷", "◁/think▷"),  # Kimi
    ('<details type="reasoning"', "</details>"),  # Open WebUI
    (":::thinking", ":::"),  # LibreChat
)
# Only at the start: elsewhere, the reply is about the tag. A truncated block has no end tag.
_LEADING_BLOCK = re.compile(
    "|".join(rf"{re.escape(start)}.*?(?:{re.escape(end)}|\Z)\s*" for start, end in _TAGS),
    re.DOTALL | re.IGNORECASE,
)
# DeepSeek-R1's template puts the start tag in the prompt, so a reply has only the end tag.
# Inside a sentence, the reply is about the tag.
_UNMATCHED_END_TAG = re.compile(r"</think>(?:\n|(?<![^\n.!?。]</think>)|(?<=[.!?。] </think>))")
_START_CHARACTERS = frozenset(start[0] for start, _ in _TAGS)
_ANSWER_BLOCK = re.compile(
    r"(?:<answer>|<\|begin_of_solution\|>|<\|START_RESPONSE\|>)?(.*?)"
    r"(?:</answer>|<\|end_of_solution\|>|<\|END_RESPONSE\|>|<\|return\|>)",
    re.DOTALL,
)


def strip_reasoning(text: str) -> str:
    """Return the reply in stripped `text`, which is "" if it holds only reasoning."""
    if text[:1] not in _START_CHARACTERS and "</think>" not in text:  # much faster than the regexes
        return text
    start = 0
    while block := _LEADING_BLOCK.match(text, start):
        start = block.end()
    if not start:
        end_tag = _UNMATCHED_END_TAG.search(text)
        if end_tag is None or "<think>" in text[: end_tag.start()]:
            return text
        start = end_tag.end()
    reply = text[start:]
    answer = _ANSWER_BLOCK.fullmatch(reply.strip())
    return (answer[1] if answer else reply).strip()
