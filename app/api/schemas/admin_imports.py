"""Request and response bodies of the import routes."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import UploadFile
from pydantic import BaseModel, Field

from app.api.schemas.admin import RoundOut
from app.text_fields import Text
from model.types import Role

MAX_IMPORT_BYTES = 256 << 20

_RecordCounts = Annotated[dict[str, int], Field(description="By record type, such as `rating`.")]


class ImportForm(BaseModel, extra="forbid"):
    file: UploadFile
    column: list[Text] = Field(default=[], description="`ROLE=NAME`, as for `rapport import`.")
    scale: Text | None = Field(default=None, description="`WORST:BEST`, such as `1:5`.")
    day_first: bool | None = None
    skip_bad_rows: bool = False


class ImportLimits(BaseModel):
    max_file_bytes: int
    column_roles: list[str]


class ScaleOut(BaseModel):
    column: str
    worst: float
    best: float


class FileReport(BaseModel):
    read_counts: _RecordCounts
    formats: dict[str, int] = Field(description="Rows, by the product that exported them.")
    unusable_counts: dict[str, int] = Field(description="Rows that were left out, by reason.")
    skipped_sheets: list[str]
    bad_row_count: int
    bad_row_errors: list[str]
    scales: list[ScaleOut]


class PreviewTurn(BaseModel):
    role: Role
    content: str
    is_masked: bool = False


class PreviewRating(BaseModel, from_attributes=True):
    user: str
    score: float | None
    comment: str | None
    correction: str | None
    created_at: datetime | None


class PreviewRecord(BaseModel, json_schema_serialization_defaults_required=True):
    type: Literal["reply", "demonstration", "document", "approved_answer"]
    title: str | None = None
    messages: list[PreviewTurn] = Field(default=[], description="Including the reply.")
    ratings: list[PreviewRating] = []


class ImportPreview(FileReport):
    records: list[PreviewRecord]


class ImportOut(BaseModel, from_attributes=True):
    id: int
    file_name: str
    added_counts: dict[str, int] | None = Field(description="Null if it has not finished.")
    created_at: datetime
    undone_at: datetime | None


class ImportResult(ImportOut, FileReport):
    pass


class ImportList(BaseModel):
    data: list[ImportOut]


class UndoOut(BaseModel):
    versions: list[int] = Field(description="Those that may have learned from the import.")
    round: RoundOut | None = Field(description="The rebuild, if one of `versions` is live.")
