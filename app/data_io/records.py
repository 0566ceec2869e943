"""The records that all imports are parsed into. Their fields are the JSONL export format."""

import json
from collections.abc import Mapping
from hashlib import sha256
from operator import is_none
from typing import Annotated, Any, Literal, NotRequired, Self, TypedDict

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    model_validator,
)

from app.store.columns import convert_to_utc
from app.store.tables import DocumentKind, RaterStatus, ReplySource, ReviewStatus
from app.text_fields import FeedbackText, Id, MessageText, Text, UserName
from model.policies.selector.types import Decision
from model.types import FinishReason, Role

UtcTimestamp = Annotated[AwareDatetime, AfterValidator(convert_to_utc)]
_NonNegativeInt32 = Annotated[int, Field(ge=0, lt=2**31)]


class Turn(TypedDict):
    role: Role
    content: Text
    weight: NotRequired[Literal[0]]  # in OpenAI's format, excludes a reply from the loss


class _Citation(TypedDict):
    document: Text | None
    title: Text
    text: Text
    url: Text | None
    page: int | None


_DECISION_ADAPTER = TypeAdapter(Decision)


class _Record(BaseModel):
    # Unknown fields are rejected, so that a newer release's export doesn't silently lose them.
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")


class RatingRecord(_Record):
    """One revision. `score` is None if withdrawn, and `created_at` if the file has no time."""

    user: UserName
    score: Annotated[float, Field(ge=-1, le=1)] | None
    comment: FeedbackText | None = None
    correction: FeedbackText | None = None
    review: ReviewStatus | None = None
    question: MessageText | None = Field(default=None, exclude_if=is_none)  # for `correction`
    teaches: bool = True
    created_at: UtcTimestamp | None = None


class ConversationRecord(_Record):
    type: Literal["conversation"] = "conversation"
    id: Id
    user: UserName
    title: Text
    created_at: UtcTimestamp
    updated_at: UtcTimestamp
    ratings: list[RatingRecord] = Field(default_factory=list)


class ReplyRecord(_Record):
    type: Literal["reply"] = "reply"
    id: Id
    conversation_id: Id | None = None
    frontend_id: Id | None = None
    user: UserName
    created_at: UtcTimestamp | None = None
    messages: list[Turn] = Field(min_length=1)
    text: Text
    ratings: list[RatingRecord] = Field(default_factory=list)
    finish_reason: FinishReason = "stop"
    superseded: bool = False
    learn: bool = True
    control: bool = False
    version: _NonNegativeInt32 = 0
    base: Id = ""  # matches no model's fingerprint, so training tokenizes `text` again
    script: dict[str, Any] | None = None
    passages: list[Text] | None = None
    source: ReplySource | None = None
    confidence: float | None = None
    citations: list[_Citation] | None = None
    decision: dict[str, Any] | None = None
    instructions: dict[str, Any] | None = None
    sampling: dict[str, Any] = Field(default_factory=dict)
    prompt_ids: list[_NonNegativeInt32] = Field(default_factory=list)
    token_ids: list[_NonNegativeInt32] = Field(default_factory=list)
    policy_logprobs: list[float] = Field(default_factory=list)
    sampler_logprobs: list[float] = Field(default_factory=list)

    @model_validator(mode="after")
    def _validate_training_fields(self) -> Self:
        logprobs = self.policy_logprobs or self.sampler_logprobs  # vLLM reports only the latter
        if not len(self.token_ids) == len(logprobs) == len(self.sampler_logprobs):
            raise ValueError("token_ids, policy_logprobs and sampler_logprobs differ in length")
        if self.sampling:
            _RequiredSamplingFields.model_validate(self.sampling)
        if self.decision is not None:
            _validate_decision(self.decision)
        if self.instructions is not None:
            _InstructionFields.model_validate(self.instructions)
        for turn in self.messages:
            turn.pop("weight", None)
        return self


def _validate_decision(fields: dict[str, Any]) -> None:
    decision = _DECISION_ADAPTER.validate_python(fields)
    if decision.choice_index not in (None, *range(len(decision.candidates))):
        raise ValueError(f"decision.choice_index={decision.choice_index} names no candidate")


class _InstructionFields(BaseModel, strict=True, extra="forbid"):
    texts: list[Text]
    probabilities: list[dict[str, Annotated[float, Field(gt=0, lt=1)]]]

    @model_validator(mode="after")
    def _validate_totals(self) -> Self:
        if any(sum(group.values()) >= 1 for group in self.probabilities):
            raise ValueError("instructions.probabilities has a group whose sum is 1 or more")
        return self


class _RequiredSamplingFields(BaseModel, strict=True):
    max_tokens: int = Field(ge=1)
    temperature: float = Field(ge=0)


class DemonstrationRecord(_Record):
    type: Literal["demonstration"] = "demonstration"
    messages: list[Turn] = Field(min_length=2)


class RaterRecord(_Record):
    type: Literal["rater"] = "rater"
    user: UserName
    standing: RaterStatus
    agreement: Annotated[float, Field(ge=0, le=1)] | None = None


class ChunkRecord(_Record):
    """A passage of a document, or an approved answer of a sheet."""

    id: Id = Field(min_length=1)
    title: Text = ""
    text: Text = Field(min_length=1)
    questions: list[Text] = Field(default_factory=list)
    url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    page: _NonNegativeInt32 | None = None


class DocumentRecord(_Record):
    type: Literal["document"] = "document"
    name: Text = Field(min_length=1)
    kind: DocumentKind
    title: Text
    chunks: list[ChunkRecord]


class AnswerRecord(_Record):
    """An approved answer that belongs to no sheet, or another kind of fix."""

    type: Literal["approved_answer"] = "approved_answer"
    id: Id = Field(min_length=1)
    questions: list[Text]
    text: MessageText | Literal[""]
    author_digest: Id | None = Field(None, exclude_if=is_none)  # if it was a correction
    kind: Literal["answer", "link", "out_of_scope"] = Field(
        "answer", exclude_if=lambda kind: kind == "answer"
    )
    target_id: Id | None = Field(None, exclude_if=is_none)  # of a link
    fix_authors: dict[Id, list[Id]] | None = Field(None, exclude_if=is_none)  # if it is a fix

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if (self.kind == "link") != (self.target_id is not None):
            raise ValueError('target_id must be given if, and only if, kind is "link"')
        if self.kind != "link" and (self.kind == "answer") != bool(self.text):
            raise ValueError('text must be empty if, and only if, kind is "out_of_scope"')
        if self.kind != "answer" and not (self.questions and self.fix_authors is not None):
            raise ValueError(f'questions and fix_authors are required if kind is "{self.kind}"')
        return self


Record = (
    ConversationRecord
    | ReplyRecord
    | DemonstrationRecord
    | RaterRecord
    | DocumentRecord
    | AnswerRecord
)
RECORD_ADAPTER: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="type")])


def is_native_record(row: Mapping[str, object]) -> bool:
    """Return whether `row` is from Rapport's export. Other datasets can have a `type` key too."""
    record_type = str(row.get("type"))
    if record_type == "demonstration":
        return row.keys() == {"type", "messages"}
    distinctive_keys = {
        "conversation": "ratings",
        "reply": "ratings",
        "rater": "standing",
        "document": "chunks",
        "approved_answer": "questions",
    }
    return distinctive_keys.get(record_type) in row


def compute_digest(*parts: object) -> str:
    """Return a hash of JSON-serializable `parts`. Stored ids contain it, so it must not change."""
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]
