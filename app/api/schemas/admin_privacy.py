"""Request and response bodies of the erasure routes."""

from pydantic import BaseModel, Field

from app.api.schemas.admin import RoundOut
from app.api.schemas.common import RequestBody
from app.text_fields import UserName


class ErasureIn(RequestBody):
    user: UserName = Field(min_length=1)


class ErasureOut(BaseModel):
    replies: int
    ratings: int
    versions: list[int]
    round: RoundOut | None


class RebuildCost(BaseModel):
    learned_from: int
    lost: int
