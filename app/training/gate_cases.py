"""Reads the operator's file of cases for the gate."""

from dataclasses import replace
from typing import Annotated, Self

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from app.data_directory import CASES_FILE
from app.errors import StartupError
from app.settings import Settings
from app.store.database import Database
from model.evaluation.gate_case import GateCase
lazy from app.chat.passages_file import store_passages_file
lazy from app.chat.selection import find_passages
lazy from app.knowledge.index import KnowledgeIndex


def _wrap_string(value: object) -> object:
    return [value] if isinstance(value, str) else value


_NonEmptyString = Annotated[str, Field(min_length=1)]
_StringList = Annotated[tuple[_NonEmptyString, ...], BeforeValidator(_wrap_string)]


class CasesFileError(StartupError):
    """The cases file is unreadable or invalid. The message names the path and the location."""


class _CaseEntry(BaseModel, extra="forbid"):
    prompt: _NonEmptyString
    must_contain: _StringList = ()
    must_not_contain: _StringList = ()

    @model_validator(mode="after")
    def _require_condition(self) -> Self:
        if not (self.must_contain or self.must_not_contain):
            raise ValueError("give must_contain or must_not_contain")
        return self


def read_cases(settings: Settings) -> list[GateCase]:
    """Return the cases in `settings.cases_file`, or in the default file if that exists."""
    path = settings.cases_file or settings.data_dir / CASES_FILE
    if settings.cases_file is None and not path.exists():
        return []
    try:
        # The base loader reads every value as text: `no` stays "no", and 1.10 stays "1.10".
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
        entries = TypeAdapter(list[_CaseEntry]).validate_python(document or [])
    except OSError as error:
        raise CasesFileError(f"Can't read the cases in {path} ({error.strerror}).") from error
    except yaml.YAMLError as error:
        raise CasesFileError(f"Fix the YAML in {path}: {' '.join(str(error).split())}") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        keys = [f"case {key + 1}" if isinstance(key, int) else key for key in first_error["loc"]]
        location = ", ".join([str(path), *keys[:2]])
        raise CasesFileError(f"Fix {location}: {first_error['msg']}.") from error
    return [GateCase(**dict(entry)) for entry in entries]


def load_gate_cases(settings: Settings, database: Database) -> list[GateCase]:
    """Return the cases with their retrieved passages, without which grounded facts would fail."""
    cases = read_cases(settings)
    if not cases:
        return cases
    if settings.passages_file:  # the API may not have started yet
        store_passages_file(settings.passages_file, settings, database)
    knowledge = KnowledgeIndex(database, settings).refresh()
    return [replace(case, passages=find_passages(knowledge, case.prompt)) for case in cases]
