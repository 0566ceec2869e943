"""Converts an exported chat to records: its rated replies, or else its displayed branch."""

from dataclasses import dataclass
from functools import cached_property

from sqlalchemy.orm import Session

from app.data_io.dialogues import DialogueParser, ParsedRating, has_demonstrated_reply, has_prompt
from app.data_io.errors import HAS_NO_REPLY, UnusableRowError
from app.data_io.exports.chat import Chat
from app.data_io.exports.open_webui import compute_reply_id
from app.data_io.records import DemonstrationRecord, Record
from app.data_io.scores import SIGNED_SCALE, parse_rating
from app.data_io.staging import LoggedReplyRating
from app.store import record_queries
from app.store.ratings import OPERATOR

_Result = Record | LoggedReplyRating | UnusableRowError


@dataclass
class ChatParser:
    dialogues: DialogueParser
    session: Session

    def parse_chat(self, chat: Chat) -> list[_Result]:
        """Return a result for each rated reply, since one unusable branch doesn't affect others."""
        results: list[_Result] = []
        for message_id in chat.list_rated_ids() or (chat.find_last_reply_id(),):
            try:
                results.append(self._parse_reply(chat, message_id))
            except UnusableRowError as error:
                results.append(error)
        return results

    def _parse_reply(self, chat: Chat, message_id: str | None) -> Record | LoggedReplyRating:
        if message_id is None:
            raise UnusableRowError(HAS_NO_REPLY)
        message = chat.messages[message_id]
        thumb = parse_rating(message.thumb or None)
        rating = (
            ParsedRating(SIGNED_SCALE.normalize_value(thumb.value), thumb.value) if thumb else None
        )
        user = chat.user or OPERATOR
        # A revised thumb must be newer than the stored one, and a message's timestamp is constant.
        timestamp = chat.updated_at if chat.open_webui_id else message.timestamp
        cells = {
            "user": user,
            "comment": message.comment,
            "time": timestamp or chat.updated_at or message.timestamp,
        }
        if chat.open_webui_id and (reply_id := self._find_logged_reply_id(message_id, user)):
            if rating is None:
                raise UnusableRowError("are unrated, and already in the log")
            return LoggedReplyRating(reply_id, self.dialogues.build_rating_record(cells, rating))
        turns = chat.parse_branch(message_id)
        # In a file with thumbs, an unrated reply is of unknown quality, so it is no demonstration.
        if rating is None and not self._has_thumbs(chat):
            if not has_demonstrated_reply(turns):
                raise UnusableRowError(HAS_NO_REPLY)
            return DemonstrationRecord(messages=turns)
        if not (has_prompt(turns) and turns[-1]["content"]):
            raise UnusableRowError(HAS_NO_REPLY)
        record = self.dialogues.build_reply_record(cells, turns, rating)
        if chat.open_webui_id:
            record.id = compute_reply_id(chat.open_webui_id, message_id, user)
        return record

    def _has_thumbs(self, chat: Chat) -> bool:
        if chat.export_has_thumbs is None:
            return self.dialogues.file_format.has_ratings
        return chat.export_has_thumbs

    def _find_logged_reply_id(self, message_id: str, user: str) -> str | None:
        if not self._has_frontend_replies:  # saves a query per chat
            return None
        return record_queries.find_frontend_reply_id(self.session, message_id, user)

    @cached_property
    def _has_frontend_replies(self) -> bool:
        return record_queries.has_frontend_replies(self.session)
