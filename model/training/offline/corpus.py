"""Splits and tokenizes training data: dialogues, or plain sequences, which have no history."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from zlib import crc32

from model.errors import PromptError
from model.policies.policy import Policy
from model.types import Dialogue, Message, TokenizedExample, ensure_system_prompt

_VALIDATION_DIVISOR = 10  # one in this many distinct dialogues is held out
_MAX_VALIDATION_DIALOGUES = 500
_MAX_PROMPT_TOKENS = 384  # exceeded only if the last message alone is longer


def are_plain_sequences(dialogues: Iterable[Dialogue]) -> bool:
    return all(dialogue.target_indices == (0,) for dialogue in dialogues)


def count_unknown_tokens(policy: Policy, token_ids: list[int]) -> int:
    """Return how many of `token_ids` stand for a word outside the vocabulary of `policy`."""
    return 0 if policy.unknown_token_id is None else token_ids.count(policy.unknown_token_id)


def split_train_validation(dialogues: Sequence[Dialogue]) -> tuple[list[Dialogue], list[Dialogue]]:
    """Return (training, validation) dialogues. The split is by content, so copies stay together."""
    checksums = [crc32(encode_messages(dialogue.messages)) for dialogue in dialogues]
    distinct_checksums = sorted(set(checksums))
    validation_count = len(distinct_checksums) // _VALIDATION_DIVISOR
    validation_count = min(validation_count, _MAX_VALIDATION_DIALOGUES)
    validation_checksums = set(distinct_checksums[:validation_count])
    training: list[Dialogue] = []
    validation: list[Dialogue] = []
    for dialogue, checksum in zip(dialogues, checksums, strict=True):
        split = validation if checksum in validation_checksums else training
        split.append(dialogue)
    return training, validation


def encode_messages(messages: Sequence[Message]) -> bytes:
    """Return the bytes whose checksum assigns `messages` to a split.

    The format is frozen, with strings as Python literals. A change would move dialogues that a
    stored version was trained on into the validation set of a run that starts from it.
    """
    entries = [f"Message(role={item.role!r}, content={item.content!r})" for item in messages]
    trailing_comma = "," if len(entries) == 1 else ""
    return f"({', '.join(entries)}{trailing_comma})".encode()


def iter_all_exchanges(dialogues: Iterable[Dialogue]) -> Iterator[tuple[tuple[Message, ...], str]]:
    """Yield (history, reply) for each target reply of `dialogues`."""
    for dialogue in dialogues:
        yield from dialogue.iter_exchanges()


def tokenize_prompt(policy: Policy, history: Sequence[Message], system_prompt: str) -> list[int]:
    """Return the prompt ids of `history`, without the oldest turns if it is too long.

    Raises `PromptError` if the last message does not fit in half of the context.
    """
    messages = ensure_system_prompt(history, system_prompt)
    token_budget = policy.context_length // 2
    with suppress(PromptError):
        return policy.renderer.render_prompt(messages, min(_MAX_PROMPT_TOKENS, token_budget)).ids
    return policy.renderer.render_prompt(messages, token_budget).ids


def tokenize_dialogues(
    policy: Policy, dialogues: Iterable[Dialogue], system_prompt: str
) -> list[TokenizedExample]:
    """Return one example per target reply, skipping those whose prompt raises `PromptError`."""
    examples = []
    for history, reply in iter_all_exchanges(dialogues):
        with suppress(PromptError):
            prompt_ids = tokenize_prompt(policy, history, system_prompt)
            token_ids = policy.renderer.encode_reply(reply)[: policy.context_length // 2]
            examples.append(TokenizedExample(prompt_ids, token_ids))
    return examples
