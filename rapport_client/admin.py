"""The client for the admin routes."""

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal, Unpack, cast
from urllib.parse import quote

from rapport_client.connection import Connection, MergePatch, Upload
from rapport_client.dashboard_types import (
    Choice,
    Comparison,
    ConversationFilters,
    KnowledgeFilters,
    RatedPage,
    RatingFilters,
    Report,
    SettingsChanges,
    Vote,
    VoteTally,
)
from rapport_client.generated_types import (
    AdminHandoffOut,
    ConversationPage,
    CreatedFixOut,
    FixOut,
    FixPreviewOut,
    KnowledgeSearchOut,
    ListedAnswerOut,
    ListedPassageOut,
    Outcomes,
    PassageOut,
    SettingsOut,
    TopicDetailOut,
    TopicOut,
    Transcript,
    TranslationCatalogs,
)
from rapport_client.types import (
    AddedDocument,
    ApprovedAnswer,
    Correction,
    Document,
    Erasure,
    Rater,
    RebuildCost,
    Refusal,
    Review,
    Round,
    RoundDetail,
    Standing,
    StandingChange,
    Status,
    Version,
)

FixKind = Literal["answer", "link", "out_of_scope"]

_POLL_INTERVAL_SECONDS = 0.5


class Admin(Connection):
    """`key` is the admin key."""

    def status(self) -> Status:
        return cast(Status, self._request_json("GET", "/v1/admin/status"))

    def pause(self) -> Status:
        return cast(Status, self._request_json("POST", "/v1/admin/pause"))

    def resume(self) -> Status:
        return cast(Status, self._request_json("POST", "/v1/admin/resume"))

    def versions(self, limit: int = 100, offset: int = 0) -> list[Version]:
        return self._get_page("versions", limit, offset)

    def promote(self, version: int) -> int:
        """Return the version that is live afterwards."""
        return int(
            self._request_json("POST", f"/v1/admin/versions/{version}/promote")["live_version"]
        )

    def roll_back(self, expected_live_version: int | None = None) -> int:
        """Return the new live version. Raise if `expected_live_version` is set and not live."""
        body = {"expected_live_version": expected_live_version}
        return int(self._request_json("POST", "/v1/admin/rollback", body)["live_version"])

    def request_round(self, *, rebuild: bool = False) -> Round:
        return cast(Round, self._request_json("POST", "/v1/admin/rounds", {"rebuild": rebuild}))

    def round(self, round_id: int) -> RoundDetail:
        return cast(RoundDetail, self._request_json("GET", f"/v1/admin/rounds/{round_id}"))

    def wait_for_round(
        self, round_id: int, on_progress: Callable[[RoundDetail], None] | None = None
    ) -> RoundDetail:
        """Poll until the round is done or has failed, and return it. Requires a running worker.

        `on_progress` receives the unfinished round at each poll.
        """
        while (current_round := self.round(round_id))["state"] in ("queued", "running"):
            if on_progress:
                on_progress(current_round)
            time.sleep(_POLL_INTERVAL_SECONDS)
        return current_round

    def report(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        *,
        utc_offset_minutes: int = 0,
    ) -> Report:
        """Return the approval report from `since` to `until`. A time with no zone is in UTC."""
        return cast(Report, self._get_period("report", since, until, utc_offset_minutes))

    def get_outcomes(
        self,
        since: datetime | None = None,
        until: datetime | None = None,
        *,
        utc_offset_minutes: int = 0,
    ) -> Outcomes:
        """Count the answered, declined and thumbed-down questions, as for `report`."""
        return cast(Outcomes, self._get_period("outcomes", since, until, utc_offset_minutes))

    def search_conversations(
        self, limit: int = 100, offset: int = 0, **filters: Unpack[ConversationFilters]
    ) -> ConversationPage:
        page = self._request_json(
            "GET", "/v1/admin/conversations", None, limit=limit, offset=offset, **filters
        )
        return cast(ConversationPage, page)

    def get_transcript(self, conversation_or_reply_id: str) -> Transcript:
        path = f"/v1/admin/conversations/{quote(conversation_or_reply_id, safe='')}"
        return cast(Transcript, self._request_json("GET", path))

    def ratings(
        self, limit: int = 100, offset: int = 0, **filters: Unpack[RatingFilters]
    ) -> RatedPage:
        page = self._request_json(
            "GET", "/v1/admin/ratings", None, limit=limit, offset=offset, **filters
        )
        return cast(RatedPage, page)

    def compare(self, message: str, one: int, other: int) -> Comparison:
        """Return both versions' replies, in an order that only `vote` reveals."""
        body = {"message": message, "versions": [one, other]}
        return cast(Comparison, self._request_json("POST", "/v1/admin/comparisons", body))

    def vote(self, comparison_id: int, choice: Choice) -> Vote:
        path = f"/v1/admin/comparisons/{comparison_id}/vote"
        return cast(Vote, self._request_json("POST", path, {"choice": choice}))

    def vote_tally(self, one: int, other: int) -> VoteTally:
        path = "/v1/admin/comparisons/tally"
        return cast(VoteTally, self._request_json("GET", path, versions=[one, other]))

    def raters(
        self,
        limit: int = 100,
        offset: int = 0,
        *,
        search: str | None = None,
        standing: Standing | None = None,
    ) -> list[Rater]:
        return self._get_page("raters", limit, offset, search=search, standing=standing)

    def set_standing(
        self, user: str, standing: Standing, *, rebuild: bool = False
    ) -> StandingChange:
        body = {"user": user, "standing": standing, "rebuild": rebuild}
        return cast(StandingChange, self._request_json("POST", "/v1/admin/raters", body))

    def erase_user(self, user: str) -> Erasure:
        return cast(Erasure, self._request_json("POST", "/v1/admin/erasures", {"user": user}))

    def rebuild_cost(self) -> RebuildCost:
        return cast(RebuildCost, self._request_json("GET", "/v1/admin/rebuild-cost"))

    def corrections(
        self,
        review: Review | Literal["needs_question"] = "pending",
        limit: int = 100,
        offset: int = 0,
    ) -> list[Correction]:
        return self._get_page("corrections", limit, offset, review=review)

    def approve(self, correction_id: int, question: str | None = None) -> Correction:
        """Serve a correction as the answer to `question`, by default the user's own message."""
        path = f"/v1/admin/corrections/{correction_id}/approve"
        return cast(Correction, self._request_json("POST", path, {"question": question}))

    def refuse(self, correction_id: int) -> Refusal:
        path = f"/v1/admin/corrections/{correction_id}/refuse"
        return cast(Refusal, self._request_json("POST", path))

    def add_document(self, name: str, data: bytes) -> AddedDocument:
        """Add or update the document or sheet `name`, whose suffix tells the format of `data`."""
        upload = Upload(name, data)
        return cast(AddedDocument, self._request_json("POST", "/v1/admin/documents", upload))

    def list_documents(
        self, limit: int = 100, offset: int = 0, **filters: Unpack[KnowledgeFilters]
    ) -> list[Document]:
        return self._get_page("documents", limit, offset, **filters)

    def delete_document(self, document_id: str) -> None:
        self._request_json("DELETE", f"/v1/admin/documents/{quote(document_id, safe='')}")

    def add_answer(self, questions: list[str], answer: str) -> ApprovedAnswer:
        body = {"questions": questions, "answer": answer}
        return cast(ApprovedAnswer, self._request_json("POST", "/v1/admin/answers", body))

    def list_answers(
        self,
        limit: int = 100,
        offset: int = 0,
        *,
        document_id: str | None = None,
        **filters: Unpack[KnowledgeFilters],
    ) -> list[ListedAnswerOut]:
        return self._get_page("answers", limit, offset, document_id=document_id, **filters)

    def update_answer(
        self, answer_id: str, *, questions: list[str] | None = None, answer: str | None = None
    ) -> ApprovedAnswer:
        """Replace the fields that are not None."""
        path = f"/v1/admin/answers/{quote(answer_id, safe='')}"
        body = {"questions": questions, "answer": answer}
        return cast(ApprovedAnswer, self._request_json("PATCH", path, body))

    def delete_answer(self, answer_id: str) -> None:
        self._request_json("DELETE", f"/v1/admin/answers/{quote(answer_id, safe='')}")

    def list_passages(
        self,
        limit: int = 100,
        offset: int = 0,
        *,
        document_id: str | None = None,
        **filters: Unpack[KnowledgeFilters],
    ) -> list[ListedPassageOut]:
        return self._get_page("passages", limit, offset, document_id=document_id, **filters)

    def update_passage(self, passage_id: str, text: str) -> PassageOut:
        path = f"/v1/admin/passages/{quote(passage_id, safe='')}"
        return cast(PassageOut, self._request_json("PATCH", path, {"text": text}))

    def delete_passage(self, passage_id: str) -> None:
        self._request_json("DELETE", f"/v1/admin/passages/{quote(passage_id, safe='')}")

    def search_knowledge(self, question: str) -> KnowledgeSearchOut:
        """Return the live version's reply and its candidates. Nothing is logged."""
        result = self._request_json("POST", "/v1/admin/knowledge/search", {"question": question})
        return cast(KnowledgeSearchOut, result)

    def list_topics(self, limit: int = 100, offset: int = 0) -> list[TopicOut]:
        return self._get_page("topics", limit, offset)

    def get_topic(self, topic_id: int) -> TopicDetailOut:
        return cast(TopicDetailOut, self._request_json("GET", f"/v1/admin/topics/{topic_id}"))

    def preview_fix(self, kind: FixKind, questions: list[str], **fields: str) -> FixPreviewOut:
        """Estimate what `add_fix` would catch with the same arguments."""
        body = {"kind": kind, "questions": questions, **fields}
        return cast(FixPreviewOut, self._request_json("POST", "/v1/admin/fixes/preview", body))

    def add_fix(self, kind: FixKind, questions: list[str], **fields: str) -> CreatedFixOut:
        """`fields` are `answer`, `item_id` and `reply_id`."""
        body = {"kind": kind, "questions": questions, **fields}
        return cast(CreatedFixOut, self._request_json("POST", "/v1/admin/fixes", body))

    def list_fixes(self, limit: int = 100, offset: int = 0) -> list[FixOut]:
        return self._get_page("fixes", limit, offset)

    def undo_fix(self, fix_id: str) -> None:
        self._request_json("DELETE", f"/v1/admin/fixes/{quote(fix_id, safe='')}")

    def list_handoffs(
        self, limit: int = 100, offset: int = 0, *, status: Literal["open", "closed"] = "open"
    ) -> list[AdminHandoffOut]:
        return self._get_page("handoffs", limit, offset, status=status)

    def reply_to_handoff(
        self, handoff_id: str, text: str, *, close: bool = False
    ) -> AdminHandoffOut:
        path = f"/v1/admin/handoffs/{quote(handoff_id, safe='')}/replies"
        body = {"text": text, "close": close}
        return cast(AdminHandoffOut, self._request_json("POST", path, body))

    def close_handoff(self, handoff_id: str) -> AdminHandoffOut:
        path = f"/v1/admin/handoffs/{quote(handoff_id, safe='')}/close"
        return cast(AdminHandoffOut, self._request_json("POST", path))

    def get_settings(self) -> SettingsOut:
        return cast(SettingsOut, self._request_json("GET", "/v1/admin/settings"))

    def update_settings(self, **changes: Unpack[SettingsChanges]) -> SettingsOut:
        """None restores a setting's default."""
        settings = self._request_json("PATCH", "/v1/admin/settings", MergePatch(changes))
        return cast(SettingsOut, settings)

    def list_translations(self) -> TranslationCatalogs:
        catalogs = self._request_json("GET", "/v1/admin/settings/translations")
        return cast(TranslationCatalogs, catalogs)

    def _get_period(
        self, name: str, since: datetime | None, until: datetime | None, utc_offset_minutes: int
    ) -> Any:
        query = {
            "since": since and since.isoformat(),
            "until": until and until.isoformat(),
            "utc_offset_minutes": utc_offset_minutes,
        }
        return self._request_json("GET", f"/v1/admin/{name}", None, **query)

    def _get_page(self, name: str, limit: int, offset: int, **filters: object) -> list[Any]:
        page = self._request_json(
            "GET", f"/v1/admin/{name}", None, limit=limit, offset=offset, **filters
        )
        return list(page["data"])
