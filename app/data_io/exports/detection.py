"""Selects the reader of a row that another product exported."""

from collections.abc import Mapping
from pathlib import Path

from app.data_io.exports.anythingllm import AnythingLlmReader
from app.data_io.exports.chat import ExportReader
from app.data_io.exports.chatgpt import ChatGptReader
from app.data_io.exports.claude import ClaudeReader
from app.data_io.exports.langfuse import LangfuseReader
from app.data_io.exports.librechat import LibreChatReader
from app.data_io.exports.open_webui import OpenWebUiReader

_READER_TYPES = (
    ChatGptReader,
    ClaudeReader,
    LibreChatReader,
    OpenWebUiReader,
    AnythingLlmReader,
    LangfuseReader,
)


class ExportDetector:
    def __init__(self, path: Path) -> None:
        self._readers = [reader_type(path) for reader_type in _READER_TYPES]

    def find_reader(self, row: Mapping[str, object]) -> ExportReader | None:
        for reader in self._readers:
            if reader.matches_row(row):
                return reader
        return None
