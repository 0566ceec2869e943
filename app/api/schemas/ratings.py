"""Request and response bodies of the rating routes."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field

from app.api.schemas.common import RequestBody
from app.errors import RequestError
from app.store.ratings import RatingValue
from app.text_fields import FeedbackText, Id, UserName


class RaterIn(RequestBody):
    user: UserName | None = None


class RatingIn(RaterIn):
    reply_id: Id | None = None
    conversation_id: Id | None = None
    score: Annotated[float, Field(ge=-1, le=1)] | None = None
    stars: Annotated[float, Field(ge=1, le=5)] | None = None
    comment: FeedbackText | None = None
    correction: FeedbackText | None = None
    expected_rating_id: int | None = None  # an explicit null means that the caller saw no rating

    def to_rating_value(self) -> RatingValue:
        """Validate the combination of fields, and map 1 to 5 `stars` to a score in [-1, 1]."""
        self._require_exactly_one("reply_id", "conversation_id")
        self._require_exactly_one("score", "stars")
        correction = _strip_text(self.correction)
        if correction and self.reply_id is None:
            raise RequestError("correction: only a single reply can be corrected.", "correction")
        score = (self.score or 0.0) if self.stars is None else (self.stars - 3) / 2
        return RatingValue(score, _strip_text(self.comment), correction)

    def _require_exactly_one(self, first_field: str, second_field: str) -> None:
        if (getattr(self, first_field) is None) == (getattr(self, second_field) is None):
            message = f"Give exactly one of {first_field} and {second_field}."
            raise RequestError(message, first_field)


class RatingOut(BaseModel, from_attributes=True):
    id: int
    reply_id: str | None
    conversation_id: str | None
    user: str
    score: float
    comment: str | None
    correction: str | None
    created_at: datetime


def _strip_text(text: str | None) -> str | None:
    """Return `text` without surrounding whitespace, or None if it is blank."""
    return (text or "").strip() or None
