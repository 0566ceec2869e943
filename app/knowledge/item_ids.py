"""Keeps items' ids when a document is added again, since ratings and weights refer to them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from app.data_io.records import compute_digest
from app.store.knowledge import ItemRow
from app.store.knowledge_documents import NewDocument, NewItem

_GetKeys = Callable[[ItemRow | NewItem], Iterable[Hashable]]


def assign_item_ids(document: NewDocument, old_rows: Sequence[ItemRow]) -> None:
    """Give each item the id of the old row with its text, or else with its questions or title."""
    unmatched_rows = {row.id: row for row in old_rows}
    for item in document.items:
        item.id = ""
    _match_items(document.items, unmatched_rows, lambda item: [(item.title, item.text)])
    _match_items(document.items, unmatched_rows, lambda item: item.questions or [item.title])
    used_ids = {row.id for row in old_rows}
    occurrences = Counter[str]()
    for item in document.items:
        if item.id:
            continue
        # A digest, so that a sheet that is removed and added again regains its ratings.
        digest = compute_digest(document.name, item.title, item.text)
        while not item.id or item.id in used_ids:
            occurrences[digest] += 1
            item.id = compute_digest(digest, occurrences[digest])


def _match_items(
    items: Sequence[NewItem], unmatched_rows: dict[str, ItemRow], get_keys: _GetKeys
) -> None:
    """Pair items that have no id with `unmatched_rows`, those that share the most keys first."""
    ids_by_key = defaultdict[Hashable, list[str]](list)
    for row in reversed(unmatched_rows.values()):
        for key in get_keys(row):
            ids_by_key[key].append(row.id)
    matches = []
    for index, item in enumerate(items):
        if not item.id:
            # Each occurrence of a key is consumed once, which keeps repeated titles linear.
            overlaps = Counter(ids_by_key[key].pop() for key in get_keys(item) if ids_by_key[key])
            matches += [(-count, index, row_id) for row_id, count in overlaps.items()]
    for _, index, row_id in sorted(matches):
        if not items[index].id and row_id in unmatched_rows:
            items[index].id = unmatched_rows.pop(row_id).id
