"""The client for chat, conversations and ratings."""

from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, Unpack, cast
from urllib.parse import quote

from rapport_client.connection import Connection, RapportError
from rapport_client.generated_types import HandoffOut
from rapport_client.types import ChatOptions, Conversation, ConversationSummary, Rating, Reply


class ReplyStream:
    """Yields the reply's text deltas. `reply` holds the text received so far.

    Leaving a `with` block early disconnects. The reply then stays "cancelled", and can be rated.
    """

    def __init__(self, events: Generator[tuple[str, Any]]) -> None:
        self._events = events
        _, ids = self._read_event()
        self.reply: Reply = ids | {"reply": "", "finish_reason": "cancelled"}

    def __enter__(self) -> ReplyStream:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def __iter__(self) -> Iterator[str]:
        with closing(self._events):
            while (event := self._read_event())[0] != "done":
                self.reply["reply"] += event[1]["delta"]
                yield event[1]["delta"]
            self.reply = event[1]

    def _read_event(self) -> tuple[str, Any]:
        if event := next(self._events, None):
            return event
        raise RapportError("The stream ended before the reply did.")


class Client(Connection):
    """`key` is the API key. `user` names the end user on whose behalf a call is made."""

    def chat(
        self,
        message: str,
        conversation_id: str | None = None,
        *,
        user: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> Reply:
        body = {"message": message, "conversation_id": conversation_id, "user": user, **options}
        return cast(Reply, self._request_json("POST", "/v1/chat", body))

    def stream(
        self,
        message: str,
        conversation_id: str | None = None,
        *,
        user: str | None = None,
        **options: Unpack[ChatOptions],
    ) -> ReplyStream:
        body = {"message": message, "conversation_id": conversation_id, "user": user, **options}
        return ReplyStream(self._stream_events("/v1/chat", body | {"stream": True}))

    def regenerate(
        self, conversation_id: str, *, user: str | None = None, **options: Unpack[ChatOptions]
    ) -> ReplyStream:
        path = f"{_build_conversation_path(conversation_id)}/regenerate"
        return ReplyStream(self._stream_events(path, {"user": user, "stream": True, **options}))

    def rate(
        self,
        reply_id: str,
        score: float,
        *,
        user: str | None = None,
        comment: str | None = None,
        correction: str | None = None,
    ) -> Rating:
        """`score` runs from -1, a thumb down, to 1, a thumb up."""
        body = {"reply_id": reply_id, "score": score, "user": user}
        feedback = {"comment": comment, "correction": correction}
        return cast(Rating, self._request_json("POST", "/v1/ratings", body | feedback))

    def rate_conversation(
        self, conversation_id: str, score: float, *, user: str | None = None
    ) -> Rating:
        body = {"conversation_id": conversation_id, "score": score, "user": user}
        return cast(Rating, self._request_json("POST", "/v1/ratings", body))

    def withdraw_rating(self, reply_id: str, *, user: str | None = None) -> None:
        self._request_json("DELETE", f"/v1/ratings/{quote(reply_id, safe='')}", user=user)

    def conversations(
        self, *, user: str | None = None, limit: int = 100, offset: int = 0
    ) -> list[ConversationSummary]:
        page = self._request_json("GET", "/v1/conversations", user=user, limit=limit, offset=offset)
        return cast(list[ConversationSummary], page["data"])

    def conversation(self, conversation_id: str, *, user: str | None = None) -> Conversation:
        return cast(
            Conversation,
            self._request_json("GET", _build_conversation_path(conversation_id), user=user),
        )

    def delete_conversation(self, conversation_id: str, *, user: str | None = None) -> None:
        self._request_json("DELETE", _build_conversation_path(conversation_id), user=user)

    def request_handoff(
        self,
        conversation_id: str,
        *,
        user: str | None = None,
        contact: str | None = None,
        message: str | None = None,
    ) -> HandoffOut:
        """Ask for a person, or update the conversation's open handoff."""
        body = {"conversation_id": conversation_id, "user": user}
        details = {"contact": contact, "message": message}
        return cast(HandoffOut, self._request_json("POST", "/v1/handoffs", body | details))

    def get_handoff(self, handoff_id: str, *, user: str | None = None) -> HandoffOut:
        """When its `answered_at` changes, the conversation has a new reply from a person."""
        path = f"/v1/handoffs/{quote(handoff_id, safe='')}"
        return cast(HandoffOut, self._request_json("GET", path, user=user))

    def close_handoff(self, handoff_id: str, *, user: str | None = None) -> HandoffOut:
        path = f"/v1/handoffs/{quote(handoff_id, safe='')}/close"
        return cast(HandoffOut, self._request_json("POST", path, user=user))


def _build_conversation_path(conversation_id: str) -> str:
    return f"/v1/conversations/{quote(conversation_id, safe='')}"
