"""Builds a fix before it is stored, and an index in which to try it."""

from collections.abc import Collection, Iterable
from typing import Literal

from sqlalchemy.orm import Session

from app.errors import NotFoundError, RequestError
from app.knowledge import embeddings
from app.knowledge.overrides import AnswerOverrides
from app.store import fixes, knowledge
from app.store.knowledge import ItemRow
from app.store.knowledge_answers import clean_questions
from app.store.tables import KnowledgeItem
from app.store.tables.knowledge import generate_token
from model.policies.selector.index import SearchIndex

FixKind = Literal["answer", "link", "out_of_scope"]


def build_draft(
    session: Session, kind: FixKind, questions: Iterable[str], text: str | None, item_id: str | None
) -> tuple[ItemRow, str]:
    """Return the fix's row, and the id under which the selector will choose its reply."""
    _check_fields(kind, text, item_id)
    fix_id = selected_id = generate_token()
    target_id = None
    text = (text or "").strip()
    if item_id is not None:
        target = _find_target(session, item_id)
        target_id = target.id
        if target.kind == "passage":
            if text not in target.text:
                raise RequestError("answer must be a part of the linked passage.", "answer")
            text = text or target.text
        elif text in ("", target.text.strip()):
            text = ""
            selected_id = target.id
        else:
            raise RequestError("answer must be omitted in a link to an approved answer.", "answer")
    row = ItemRow(
        number=0,
        revision="",
        document_number=None,
        id=fix_id,
        kind=kind,
        title="",
        text=text,
        questions=clean_questions(questions),
        url=None,
        page=None,
        encoder_name=None,
        embeddings=None,
        target_id=target_id,
    )
    return row, selected_id


def build_draft_index(
    session: Session, live_index: SearchIndex, draft: ItemRow, competitor_ids: Collection[str]
) -> SearchIndex:
    """Return an index of `draft` and the items `competitor_ids`. `live_index` is unchanged."""
    competitors = fixes.get_items(session, competitor_ids)
    target_ids = [draft.target_id, *(summary.item.target_id for summary in competitors.values())]
    item_ids = {*competitors, *filter(None, target_ids)}
    items = [summary.item for summary in fixes.get_items(session, item_ids).values()]
    numbers = {item.number for item in (*items, *fixes.list_links(session, item_ids))}
    rows = [*knowledge.load_numbered_items(session, numbers), draft]
    index = SearchIndex(live_index.encoder, live_index.reranker)
    overrides = AnswerOverrides()
    for stored_row in rows:
        row = stored_row._replace(embeddings=None) if index.encoder is None else stored_row
        if index.encoder and row.encoder_name != index.encoder.name:
            [row] = embeddings.embed_rows(index.encoder, [row])
        if row.kind == "passage":
            index.upsert(embeddings.build_item(row), embeddings.unpack_embeddings(row))
        else:
            overrides.stage_answer(row)
    overrides.update_index(index, [row.id for row in rows if row.document_number is None])
    return index


def _check_fields(kind: FixKind, text: str | None, item_id: str | None) -> None:
    if kind == "answer" and text is None:
        raise RequestError('answer is required if kind is "answer".', "answer")
    if kind == "out_of_scope" and text is not None:
        raise RequestError('answer must be omitted if kind is "out_of_scope".', "answer")
    if (kind == "link") != (item_id is not None):
        raise RequestError('item_id must be given if, and only if, kind is "link".', "item_id")


def _find_target(session: Session, item_id: str) -> KnowledgeItem:
    """Return the answer or passage `item_id`, or the one that the link `item_id` leads to."""
    summary = fixes.get_items(session, [item_id]).get(item_id)
    if summary and (target_id := summary.item.target_id):
        summary = fixes.get_items(session, [target_id]).get(target_id)
    if summary is None or summary.item.kind not in ("answer", "passage"):
        raise NotFoundError("item_id names no approved answer or passage.", "item_id")
    return summary.item
