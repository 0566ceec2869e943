"""Fixes: an admin's new answers, links and out-of-scope questions, as standalone items."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Select, Text, cast, select
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store import topic_questions, users
from app.store.database import acquire_advisory_lock
from app.store.knowledge import IS_STANDALONE, IS_VISIBLE, ItemRow
from app.store.tables import Document, Fix, KnowledgeItem
from app.store.tables.knowledge import generate_token


class ItemSummary(NamedTuple):
    item: KnowledgeItem
    document_name: str | None


def add_fix(
    session: Session, draft: ItemRow, users_by_text: Mapping[str, Collection[str]]
) -> tuple[Fix, KnowledgeItem]:
    """Store `draft`. `users_by_text` has the authors of the texts that it copies."""
    item = KnowledgeItem(
        id=draft.id,
        kind=draft.kind,
        target_id=draft.target_id,
        text=draft.text,
        questions=draft.questions,
    )
    session.add(item)
    session.flush()
    authors = {
        users.hash_name(text): sorted(map(users.hash_name, names))
        for text, names in users_by_text.items()
    }
    fix = Fix(item_number=item.number, authors=authors)
    session.add(fix)
    session.flush()
    return fix, item


def set_caught_count(session: Session, item_number: int, caught_count: int) -> None:
    if fix := session.get(Fix, item_number):
        fix.caught_count = caught_count


def remove_fix(session: Session, fix_id: str) -> None:
    """Raise `NotFoundError` if there is no such fix."""
    acquire_advisory_lock(session)
    row = session.execute(_select_fixes().where(KnowledgeItem.id == fix_id)).first()
    if row is None:
        raise NotFoundError("id names no fix.", "id")
    session.delete(row[1])
    topic_questions.reopen_questions(session, fix_id)


def list_fixes(
    session: Session, limit: int, offset: int = 0
) -> Sequence[tuple[Fix, KnowledgeItem]]:
    """Return a page of fixes, newest first."""
    query = _select_fixes().order_by(Fix.item_number.desc())
    return session.execute(query.limit(limit).offset(offset)).all()


def erase_copied_text(session: Session, user: str) -> None:
    """Remove the questions copied from `user` alone, and the fixes that send their correction."""
    user_digest = users.hash_name(user)
    query = _select_fixes().where(cast(Fix.authors, Text).contains(user_digest))
    for fix, item in session.execute(query).all():
        authors = {
            key: [digest for digest in digests if digest != user_digest]
            for key, digests in fix.authors.items()
        }
        fix.authors = {key: digests for key, digests in authors.items() if digests}
        questions = [text for text in item.questions if authors.get(users.hash_name(text)) != []]
        is_correction = authors.get(users.hash_name(item.text)) == []
        # An answer without questions is still found by its text.
        if is_correction or (not questions and item.kind != "answer"):
            session.expunge(fix)
            session.delete(item)
            topic_questions.reopen_questions(session, item.id)
        elif questions != item.questions:
            item.questions = questions
            item.encoder_name = item.embeddings = None
            item.revision = generate_token()
    session.flush()


def get_items(session: Session, item_ids: Collection[str]) -> dict[str, ItemSummary]:
    """Return those of `item_ids` that are visible."""
    query = select(KnowledgeItem, Document.name).outerjoin(Document)
    rows = session.execute(query.where(IS_VISIBLE, KnowledgeItem.id.in_(item_ids)))
    return {item.id: ItemSummary(item, name) for item, name in rows}


def list_links(session: Session, target_ids: Collection[str]) -> Sequence[KnowledgeItem]:
    query = select(KnowledgeItem).where(IS_STANDALONE, KnowledgeItem.target_id.in_(target_ids))
    return session.scalars(query).all()


def get_change_times(session: Session, item_id: str) -> dict[str, datetime]:
    """Return when the item `item_id` and each link to it last changed, by their ids."""
    items = [summary.item for summary in get_items(session, [item_id]).values()]
    return {item.id: item.updated_at for item in (*items, *list_links(session, [item_id]))}


def _select_fixes() -> Select[Fix, KnowledgeItem]:
    return select(Fix, KnowledgeItem).join(KnowledgeItem, KnowledgeItem.number == Fix.item_number)
