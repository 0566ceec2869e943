"""The full-text indexes over ratings and over replies: FTS5 on SQLite, and GIN on PostgreSQL.

Indexing takes far longer than storing, so rows are indexed later, in batches. Text is tokenized
here and not by the database, so that both databases return the same results.
"""

import re
import time
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Integer,
    Select,
    Text,
    bindparam,
    column,
    func,
    select,
    table,
    text,
    update,
)
from sqlalchemy.orm import Session

from app.store.database import Database
from app.store.tables import Rating, RatingFact, Reply, ReplyFact
from model.text.words import UNSPACED_SCRIPTS

_BATCH_SIZE = 250
_MAX_INDEXED_CHARACTERS = 100_000  # per row, since a PostgreSQL tsvector is limited to 1 MB
_MAX_TERM_LENGTH = 40
_MIN_PREFIX_LENGTH = 3  # a shorter prefix would match too many terms
_PAGES_PER_MERGE = 200
# Stored indexes split only these scripts into characters, so adding one requires reindexing.
_UNSPACED_RANGES = "".join(UNSPACED_SCRIPTS[script] for script in ("thai", "kana", "han"))
_INDIC_RANGES = "\u0900-\u0963\u0971-\u0dff"  # `\w` doesn't match their vowel signs
_TERM_PATTERN = re.compile(
    rf"[{_UNSPACED_RANGES}]|(?:[^\W_{_UNSPACED_RANGES}]|[{_INDIC_RANGES}]){{1,{_MAX_TERM_LENGTH}}}"
)
_ACCENT_PATTERN = re.compile("[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\u0670]")

_INSERT_STATEMENTS = {
    "sqlite": "INSERT INTO {table} (rowid, words) VALUES (:id, :words)",
    "postgresql": """INSERT INTO {table}
        VALUES (:id, array_to_tsvector(string_to_array(:words, ' ')))""",
}


class _Entry(NamedTuple):
    texts: list[str | None]
    fact_values: dict[str, Any]  # columns of the fact row to set along with `searchable`


@dataclass(frozen=True)
class _WordIndex:
    table_name: str
    fact_table: type[RatingFact | ReplyFact]  # its `searchable` marks the indexed rows
    key: ColumnElement[int]  # of `fact_table`
    load_entries: Callable[[Session, Sequence[int]], dict[int, _Entry]]

    def select_pending_keys(self) -> Select[int]:
        return select(self.key).where(~self.fact_table.searchable)


def _load_rating_entries(session: Session, rating_ids: Sequence[int]) -> dict[int, _Entry]:
    query = select(
        Rating.id, Rating.user, Rating.comment, Rating.correction, Reply.text, Reply.messages
    )
    query = query.join(RatingFact, RatingFact.rating_id == Rating.id)
    query = query.join(Reply, Reply.number == RatingFact.reply_number)
    return {
        rating_id: _Entry([*texts, messages[-1]["content"]], {})
        for rating_id, *texts, messages in session.execute(query.where(Rating.id.in_(rating_ids)))
    }


def _load_reply_entries(session: Session, numbers: Sequence[int]) -> dict[int, _Entry]:
    query = select(Reply.number, Reply.text, Reply.messages, Reply.decision)
    return {
        number: _Entry(
            [messages[-1]["content"], reply_text], {"item_id": _get_chosen_item_id(decision)}
        )
        for number, reply_text, messages, decision in session.execute(
            query.where(Reply.number.in_(numbers))
        )
    }


_RATING_INDEX = _WordIndex(
    "rating_words", RatingFact, RatingFact.rating_id.expression, _load_rating_entries
)
_REPLY_INDEX = _WordIndex(
    "reply_words", ReplyFact, ReplyFact.reply_number.expression, _load_reply_entries
)


def fold_text(content: str) -> str:
    """Return `content` case-folded and without accents."""
    if content.isascii():  # much faster than the regex
        return content.lower()
    return _ACCENT_PATTERN.sub("", unicodedata.normalize("NFKD", content).casefold())


def extract_search_terms(content: str) -> set[str]:
    """Return the words of `content`, case-folded and without accents."""
    return set(_TERM_PATTERN.findall(fold_text(content)))


def select_matching_ratings(session: Session, terms: set[str]) -> Select[int]:
    """Return a query for the ids of the ratings that match all `terms`, long ones as prefixes."""
    return _select_matches(session, _RATING_INDEX, terms)


def select_matching_replies(session: Session, terms: set[str]) -> Select[int]:
    """As `select_matching_ratings`, for the numbers of replies."""
    return _select_matches(session, _REPLY_INDEX, terms)


def count_unindexed_ratings(session: Session) -> int:
    return _count_pending_rows(session, _RATING_INDEX)


def count_unindexed_replies(session: Session) -> int:
    return _count_pending_rows(session, _REPLY_INDEX)


def index_pending_ratings(database: Database, seconds: float) -> None:
    """Index ratings, newest first, until none is left or `seconds` have passed."""
    _index_pending_rows(database, _RATING_INDEX, seconds)


def index_pending_replies(database: Database, seconds: float) -> None:
    """As `index_pending_ratings`. It also records the knowledge item that each reply used."""
    _index_pending_rows(database, _REPLY_INDEX, seconds)


def purge_deleted_terms(database: Database) -> None:
    """Merge the FTS5 segments, which retain deleted terms, in short transactions."""
    if database.engine.dialect.name == "sqlite":
        for index in (_RATING_INDEX, _REPLY_INDEX):
            _merge_segments(database, index.table_name)


def _merge_segments(database: Database, table_name: str) -> None:
    merge = text(f"INSERT INTO {table_name} ({table_name}, rank) VALUES ('merge', :pages)")
    total_changes = select(func.total_changes())
    page_count = -_PAGES_PER_MERGE  # a negative count starts a full merge; a positive one continues
    while True:
        with database.write() as session:
            initial_changes = session.scalars(total_changes).one()
            session.execute(merge, {"pages": page_count})
            if session.scalars(total_changes).one() - initial_changes < 2:  # the merge was a no-op
                return
        page_count = _PAGES_PER_MERGE


def _select_matches(session: Session, index: _WordIndex, terms: set[str]) -> Select[int]:
    if session.get_bind().dialect.name == "sqlite":
        condition = text(f"{index.table_name} MATCH :query")
        query = " ".join(_format_term(term, '"', "*") for term in sorted(terms))
    else:
        condition = text("words @@ CAST(:query AS tsquery)")
        query = " & ".join(_format_term(term, "'", ":*") for term in sorted(terms))
    # A literal, since a plan that is cached for a rare term is slow for a common term.
    literal = bindparam("query", query, Text, literal_execute=True)
    index_table = table(index.table_name, column("rowid", Integer))
    return select(index_table.c.rowid).where(condition.bindparams(literal))


def _format_term(term: str, quote: str, prefix_operator: str) -> str:
    suffix = prefix_operator if len(term) >= _MIN_PREFIX_LENGTH else ""
    return f"{quote}{term}{quote}{suffix}"


def _get_chosen_item_id(decision: dict[str, Any] | None) -> str | None:
    if decision is None or decision["choice_index"] is None:
        return None
    return str(decision["candidates"][decision["choice_index"]]["item_id"])


def _count_pending_rows(session: Session, index: _WordIndex) -> int:
    pending_keys = index.select_pending_keys().subquery()
    return session.scalars(select(func.count()).select_from(pending_keys)).one()


def _index_pending_rows(database: Database, index: _WordIndex, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    newest_keys = index.select_pending_keys().order_by(index.key.desc()).limit(_BATCH_SIZE)
    while True:
        with database.read() as session:
            entries = index.load_entries(session, session.scalars(newest_keys).all())
        if not entries or not _index_batch(database, index, entries):
            return
        if time.monotonic() > deadline:
            return


def _index_batch(database: Database, index: _WordIndex, entries: dict[int, _Entry]) -> bool:
    """Return whether any row was indexed. Deleted and locked ones are skipped."""
    words_by_key = {key: _join_terms(entry.texts) for key, entry in entries.items()}
    insert = _INSERT_STATEMENTS[database.engine.dialect.name].format(table=index.table_name)
    mark_indexed = update(index.fact_table).where(index.key == bindparam("key"))
    query = index.select_pending_keys().where(index.key.in_(entries))
    with database.write() as session:
        keys = sorted(session.scalars(query.with_for_update(skip_locked=True)))
        if keys:
            session.execute(text(insert), [{"id": key, "words": words_by_key[key]} for key in keys])
            fact_rows = [
                {"key": key, "searchable": True} | entries[key].fact_values for key in keys
            ]
            session.connection().execute(mark_indexed, fact_rows)
    return bool(keys)


def _join_terms(texts: list[str | None]) -> str:
    content = " ".join(filter(None, texts))
    return " ".join(extract_search_terms(content[:_MAX_INDEXED_CHARACTERS]))
