"""Pydantic types for untrusted text, with the same limits over HTTP and in imported files."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from app.store.columns import sanitize_text

MAX_MESSAGE_CHARACTERS = 100_000


def _sanitize_if_text(value: object) -> object:
    return sanitize_text(value) if isinstance(value, str) else value


def _reject_blank_text(text: str) -> str:
    if not text.strip():
        raise ValueError("can't be empty")
    return text


# Sanitized on input, so that the model sees the same text that the database stores.
_Sanitized = BeforeValidator(_sanitize_if_text)
Text = Annotated[str, _Sanitized]
MessageText = Annotated[
    str, Field(max_length=MAX_MESSAGE_CHARACTERS), _Sanitized, AfterValidator(_reject_blank_text)
]
FeedbackText = Annotated[str, Field(max_length=20_000), _Sanitized]
Id = Annotated[str, Field(max_length=200), _Sanitized]
# Rejected instead of sanitized, since sanitizing could map two names to one.
UserName = Annotated[str, Field(max_length=256, pattern=r"^[^\x00-\x1f]*$")]
