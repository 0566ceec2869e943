"""Request and response bodies of the comparison routes."""

from typing import Annotated

from pydantic import BaseModel, Field

from app.api.schemas.common import MAX_INT32, RequestBody, SamplingFields
from app.store.comparisons import VoteTally
from app.store.tables import VoteChoice
from app.text_fields import MessageText

VersionNumbers = list[Annotated[int, Field(ge=0, le=MAX_INT32)]]


class ComparisonIn(SamplingFields):
    message: MessageText
    versions: VersionNumbers = Field(min_length=2, max_length=2)


class ComparisonOut(BaseModel):
    id: int
    first: str
    second: str


class VoteIn(RequestBody):
    choice: VoteChoice


class VoteOut(BaseModel):
    first_version: int
    second_version: int
    tally: VoteTally
