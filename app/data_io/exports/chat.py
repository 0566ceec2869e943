"""The record type that every chat export is read into, and the base class of their readers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from app.data_io.errors import RowError, UnusableRowError
from app.data_io.messages import parse_turns
from app.data_io.records import Turn

_MAX_COMMENT_CHARACTERS = 20_000


@dataclass(slots=True)
class ChatMessage:
    parent_id: str | None
    role: str | None  # None for a node that the user doesn't see, such as reasoning
    content: object = None  # text, or a list of content parts
    timestamp: object = None
    thumb: object = None  # 1 or -1, or a word for either
    comment: str | None = None
    is_incomplete: bool = False  # stopped, or an error message
    unusable_reason: str | None = None  # for `UnusableRowError`


@dataclass(slots=True)
class Chat:
    """A tree of messages by id. Editing or regenerating a message starts a branch."""

    messages: dict[str, ChatMessage]
    current_id: str | None = None  # the displayed branch's leaf; by default the last message
    user: str | None = None
    updated_at: object = None  # the default for messages without a timestamp
    open_webui_id: str | None = None  # its messages may be in this service's log
    export_has_thumbs: bool | None = None  # None if only a pass over the whole file shows it

    def list_rated_ids(self) -> list[str]:
        return [
            message_id
            for message_id, message in self.messages.items()
            if message.thumb and message.role == "assistant"
        ]

    def find_last_reply_id(self) -> str | None:
        """Return the id of the displayed branch's last complete reply."""
        leaf_id = (
            self.current_id
            if self.current_id in self.messages
            else next(reversed(self.messages), None)
        )
        for message_id in reversed(self._list_branch_ids(leaf_id)):
            message = self.messages[message_id]
            if message.role == "assistant" and message.content and not message.is_incomplete:
                return message_id
        return None

    def parse_branch(self, leaf_id: str | None) -> list[Turn]:
        """Return the turns from the root through `leaf_id`. Incomplete replies are masked."""
        items = []
        for message_id in self._list_branch_ids(leaf_id):
            message = self.messages[message_id]
            if message.unusable_reason:
                raise UnusableRowError(message.unusable_reason)
            if message.role:
                item = {"role": message.role, "content": message.content}
                items.append(item | {"train": False} if message.is_incomplete else item)
        return parse_turns(items, "user")

    def _list_branch_ids(self, message_id: str | None) -> list[str]:
        branch_ids: list[str] = []
        while message_id is not None and message_id in self.messages:
            branch_ids.append(message_id)
            message_id = self.messages[message_id].parent_id
            if len(branch_ids) > len(self.messages):
                raise RowError("its messages' parent links form a cycle")
        return branch_ids[::-1]


class ExportReader(ABC):
    """Reads the rows of one product's export at `path`. `detection.py` lists the subclasses."""

    product: ClassVar[str]

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def matches_row(self, row: Mapping[str, object]) -> bool: ...

    @abstractmethod
    def convert_row(self, row: Mapping[str, object]) -> Chat | Mapping[str, object]:
        """Return a chat, or for a table, cells that `ColumnMapper` understands."""


def format_comment(reason: str | None, text: str | None) -> str | None:
    """Join the reason that a rater selected and the text that they typed."""
    parts = ((reason or "").replace("_", " ").strip(), (text or "").strip())
    return ": ".join(filter(None, parts))[:_MAX_COMMENT_CHARACTERS] or None
