"""Decides which questions each approved answer is indexed with.

A question that several answers share goes to the latest standalone one: a correction, an admin's
answer or a fix. A link adds its questions to another answer, or answers them with a passage.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.knowledge import embeddings
from app.store.knowledge import ItemRow
from model.policies.selector.index import SearchIndex
from model.policies.selector.terms import normalize_question
from model.policies.selector.types import Item
from model.types import Floats


@dataclass(frozen=True, eq=False)
class _StagedRow:
    row: ItemRow
    keys: list[str]  # its normalized questions


class _Entry(NamedTuple):
    """The content of one answer of the search index."""

    text: str
    title: str
    # The rows that give it questions, each with their positions. The first is its own.
    parts: list[tuple[_StagedRow, list[int]]]


class AnswerOverrides:
    """Indexes answers without their overridden questions, which would compete for paraphrases.

    An answer regains a question once the row that overrode it is removed. An out-of-scope row is
    indexed as an answer without text.
    """

    def __init__(self) -> None:
        self._staged: dict[str, _StagedRow] = {}
        self._indexed: dict[str, _Entry] = {}

    def stage_answer(self, row: ItemRow) -> None:
        """Add or replace `row`, which is no passage. The next `update_index` indexes it."""
        self._staged[row.id] = _StagedRow(row, list(map(normalize_question, row.questions)))

    def discard_answer(self, item_id: str) -> None:
        self._staged.pop(item_id, None)
        self._indexed.pop(item_id, None)

    def get_source_id(self, item_id: str) -> str:
        """Return the id of the item whose text `item_id` sends: a link's target, or its own."""
        staged = self._staged.get(item_id)
        return (staged.row.target_id if staged else None) or item_id

    def update_index(self, search_index: SearchIndex, standalone_ids: Iterable[str]) -> None:
        """Index the answers that changed. `standalone_ids` are ordered oldest first."""
        entries = self._build_entries(search_index, list(standalone_ids))
        for item_id in self._indexed.keys() - entries:
            search_index.remove(item_id)
        for item_id, entry in entries.items():
            if entry != self._indexed.get(item_id):
                _index_entry(search_index, item_id, entry)
        self._indexed = entries

    def _build_entries(
        self, search_index: SearchIndex, standalone_ids: list[str]
    ) -> dict[str, _Entry]:
        contents = {}  # text and title, by id
        links = defaultdict[str, list[_StagedRow]](list)  # by the id of their answer
        for item_id, staged in self._staged.items():
            row = staged.row
            if row.target_id is None:
                contents[item_id] = row.text, row.title
            elif target := self._staged.get(row.target_id):
                if target.row.kind == "answer":
                    links[row.target_id].append(staged)
            elif passage := search_index.get_item(row.target_id):
                contents[item_id] = get_linked_text(row.text, passage.text), passage.title
        # A link whose target was removed overrides nothing.
        live_ids = contents.keys() | {link.row.id for group in links.values() for link in group}
        owner_by_key = {
            key: item_id
            for item_id in standalone_ids
            if item_id in live_ids
            for key in self._staged[item_id].keys
        }
        entries = {}
        for item_id, (text, title) in contents.items():
            primary = self._staged[item_id]
            parts = [
                (staged, _find_owned_positions(staged, owner_by_key))
                for staged in (primary, *links.get(item_id, ()))
            ]
            if not primary.keys or any(positions for _, positions in parts):
                entries[item_id] = _Entry(text, title, parts)
        return entries


def get_linked_text(excerpt: str, target_text: str) -> str:
    """Return `excerpt` while the target contains it, so that a link sends no outdated text."""
    return excerpt if excerpt and excerpt in target_text else target_text


def _find_owned_positions(staged: _StagedRow, owner_by_key: dict[str, str]) -> list[int]:
    row_id = staged.row.id
    return [i for i, key in enumerate(staged.keys) if owner_by_key.get(key, row_id) == row_id]


def _index_entry(search_index: SearchIndex, item_id: str, entry: _Entry) -> None:
    questions: list[str] = []
    blocks: list[Floats] = []
    for staged, positions in entry.parts:
        questions += [staged.row.questions[position] for position in positions]
        matrix = embeddings.unpack_embeddings(staged.row)  # [1 + question, dimension]
        if matrix is not None:
            if not blocks:  # without text, the first question stands for it
                blocks.append(matrix[[0 if entry.text else 1 + positions[0]]])
            blocks.append(matrix[[1 + position for position in positions]])
    item = Item(item_id, "answer", entry.text, entry.title, tuple(questions))
    search_index.upsert(item, np.concatenate(blocks) if blocks else None)
