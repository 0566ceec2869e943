"""Request and response bodies of the rater and correction routes."""

from datetime import datetime
from typing import Self

from pydantic import BaseModel, Field

from app.api.schemas.admin import RoundOut
from app.api.schemas.common import RequestBody
from app.store.corrections import Correction
from app.store.raters import RaterSummary
from app.store.tables import RaterStatus, ReviewStatus
from app.store.transcripts import TranscriptMessage, list_earlier_messages
from app.text_fields import MessageText, UserName


class RaterList(BaseModel):
    data: list[RaterSummary]


class StandingIn(RequestBody):
    user: UserName = Field(min_length=1)
    standing: RaterStatus
    rebuild: bool = False


class StandingOut(BaseModel):
    user: str
    standing: RaterStatus
    withdrawn: int
    versions: list[int] = Field(description="Tainted by `rebuild`, and to be retired.")
    round: RoundOut | None


class ApprovalIn(RequestBody):
    question: MessageText | None = Field(
        None, description="The standalone question that it answers. Default: the user's message."
    )


class CorrectionOut(BaseModel):
    id: int
    user: str
    earlier_messages: list[TranscriptMessage] = Field(description="The turns before `message`.")
    message: str
    reply: str
    comment: str | None
    correction: str
    review: ReviewStatus
    trainable: bool = Field(description="False if the exchange is excluded from learning.")
    question: str | None = Field(description="The standalone question that it answers.")
    needs_question: bool = Field(
        description="It corrects a follow-up, or a reply under a caller's own system prompt, and is"
        " not served until it is approved with a `question`."
    )
    answer_id: str | None = Field(description="Its approved answer, while it is served.")
    created_at: datetime

    @classmethod
    def from_correction(cls, correction: Correction, **extra_fields: object) -> Self:
        rating = correction.rating
        fields = {
            "earlier_messages": list_earlier_messages(correction.reply),
            "message": correction.reply.history[-1].content,
            "reply": correction.reply.text,
            "trainable": rating.teaches,
            "question": correction.question,
            "needs_question": rating.teaches and not (correction.question or correction.answer_id),
            "answer_id": correction.answer_id,
        }
        return cls.model_validate(vars(rating) | fields | extra_fields)


class RefusalOut(CorrectionOut):
    versions: list[int] = Field(description="Trained on the correction, and to be retired.")
    round: RoundOut | None


class CorrectionList(BaseModel):
    data: list[CorrectionOut]
