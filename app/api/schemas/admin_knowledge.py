"""Request and response bodies of the knowledge routes."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from app.analytics.knowledge_usage import Usage
from app.api.schemas.common import RequestBody
from app.knowledge.ingestion import AddOutcome
from app.store.knowledge import Citation
from app.store.tables import DocumentKind, KnowledgeItem, KnowledgeItemKind, ReplySource
from app.text_fields import MessageText
from model.policies.selector.types import Candidate

_Questions = Annotated[list[MessageText], Field(min_length=1, max_length=1000)]


class DocumentOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    name: str
    kind: DocumentKind
    title: str
    item_count: int = Field(description="Its passages, or a sheet's approved answers.")
    updated_at: datetime


class AddedDocumentOut(DocumentOut):
    outcome: AddOutcome


class ListedDocumentOut(DocumentOut):
    usage: Usage


class DocumentList(BaseModel):
    data: list[ListedDocumentOut]
    total: int


class AnswerIn(RequestBody):
    questions: _Questions
    answer: MessageText


class AnswerPatch(RequestBody):
    questions: _Questions | None = None
    answer: MessageText | None = None


class AnswerOut(BaseModel):
    id: str
    questions: list[str]
    answer: str
    document: str | None = Field(description="The name of its sheet.")
    correction_id: int | None = Field(description="The approved correction that it came from.")
    updated_at: datetime

    @classmethod
    def from_item(cls, item: KnowledgeItem, sheet_name: str | None) -> Self:
        return cls(
            id=item.id,
            questions=item.questions,
            answer=item.text,
            document=sheet_name,
            correction_id=item.rating_id,
            updated_at=item.updated_at,
        )


class ListedAnswerOut(AnswerOut):
    usage: Usage


class AnswerList(BaseModel):
    data: list[ListedAnswerOut]
    total: int


class PassagePatch(RequestBody):
    text: MessageText


class PassageOut(BaseModel):
    id: str
    document: str | None
    title: str = Field(description="Its heading path.")
    text: str
    page: int | None

    @classmethod
    def from_item(cls, item: KnowledgeItem, document_name: str | None) -> Self:
        return cls(
            id=item.id, document=document_name, title=item.title, text=item.text, page=item.page
        )


class ListedPassageOut(PassageOut):
    usage: Usage


class PassageList(BaseModel):
    data: list[ListedPassageOut]
    total: int


class KnowledgeSearchIn(RequestBody):
    question: MessageText


class CandidateOut(BaseModel):
    id: str
    kind: KnowledgeItemKind
    document: str | None
    title: str
    text: str = Field(description="The approved answer, or an excerpt of the passage.")
    full_text: str = Field(description="The whole answer or passage.")
    score: float = Field(description="The estimated probability that it is correct.")
    features: dict[str, float] = Field(description="The score's inputs. Empty for an exact match.")
    is_chosen: bool

    @classmethod
    def from_candidate(
        cls,
        candidate: Candidate,
        kind: KnowledgeItemKind,
        citation: Citation | None,
        *,
        is_chosen: bool,
    ) -> Self:
        return cls(
            id=candidate.item_id,
            kind=kind,
            document=citation.document if citation else None,
            title=citation.title if citation else "",
            text=candidate.text,
            full_text=citation.text if citation else candidate.text,
            score=candidate.score,
            features=candidate.features,
            is_chosen=is_chosen,
        )


class KnowledgeSearchOut(BaseModel):
    source: ReplySource
    reply: str | None = Field(description="None if the generator would write it.")
    candidates: list[CandidateOut] = Field(description="Up to 10, the best first.")
