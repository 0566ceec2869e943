"""Admin routes for fixes: new answers, links to existing knowledge, and out-of-scope questions."""

from collections.abc import Sequence

from fastapi import APIRouter, Depends
from sqlalchemy.orm import Session

from app.analytics.topics import indexing
from app.analytics.topics.authorship import find_authors
from app.analytics.topics.coverage import Coverage, Neighbors, measure_coverage
from app.analytics.topics.replay import Replayer
from app.api.auth import require_admin
from app.api.dependencies import AppServices, Pagination
from app.api.schemas.admin_fixes import CreatedFixOut, FixIn, FixList, FixOut, FixPreviewOut
from app.api.schemas.admin_topics import TopicExampleOut
from app.knowledge.fix_drafts import build_draft, build_draft_index
from app.knowledge.overrides import get_linked_text
from app.store import fixes, knowledge
from app.store.database import acquire_advisory_lock
from app.store.tables import Fix, KnowledgeItem
from app.store.topic_questions import QuestionRow

router = APIRouter(prefix="/v1/admin", tags=["admin"], dependencies=[Depends(require_admin)])

_EXAMPLE_COUNT = 10
_COMPETITOR_QUESTION_COUNT = (
    20  # the nearest logged questions, whose candidates compete in a preview
)


@router.post("/fixes/preview")
def preview_fix(body: FixIn, services: AppServices) -> FixPreviewOut:
    """Estimate which logged questions a fix would catch, without making it."""
    database = services.database
    with database.read() as session:
        draft, item_id = build_draft(session, body.kind, body.questions, body.answer, body.item_id)
    index = indexing.get_embedding_index(services.knowledge.refresh(), services.settings)
    weights = services.version_manager.live_version.selector
    neighbors = Neighbors.find(database, index, draft.questions)
    live_replayer = Replayer(index, weights)
    competitor_ids = {
        candidate.item_id
        for group in neighbors.groups[:_COMPETITOR_QUESTION_COUNT]
        for candidate in live_replayer.select_reply(group[0].text).candidates
    }
    with database.snapshot() as session:
        draft_index = build_draft_index(session, index, draft, competitor_ids)
    return _build_preview(measure_coverage(Replayer(draft_index, weights), neighbors, item_id))


@router.post("/fixes")
def add_fix(body: FixIn, services: AppServices) -> CreatedFixOut:
    """Make a fix, which applies from the next request on."""
    database = services.database
    with database.snapshot() as session:
        draft, item_id = build_draft(session, body.kind, body.questions, body.answer, body.item_id)
        authors = find_authors(session, draft.questions, draft.text, body.reply_id)
    with database.write() as session:
        acquire_advisory_lock(session)
        fix, item = fixes.add_fix(session, draft, authors)
        [fix_out] = _build_fixes(session, [(fix, item)])
    with database.read() as session:
        change_count = knowledge.get_change_count(session)
    index = services.knowledge.refresh().search_index
    replayer = Replayer(index, services.version_manager.live_version.selector)
    coverage = measure_coverage(replayer, Neighbors.find(database, index, draft.questions), item_id)
    replayer.store_replays(database, coverage.replays, change_count)
    with database.write() as session:
        fixes.set_caught_count(session, fix.item_number, coverage.caught_count)
    return CreatedFixOut(**dict(fix_out) | dict(_build_preview(coverage)))


@router.get("/fixes")
def list_fixes(services: AppServices, page: Pagination) -> FixList:
    with services.database.snapshot() as session:
        rows = fixes.list_fixes(session, page.limit, page.offset)
        return FixList(data=_build_fixes(session, rows))


@router.delete("/fixes/{id}", status_code=204)
def undo_fix(id: str, services: AppServices) -> None:
    with services.database.write() as session:
        fixes.remove_fix(session, id)


def _build_preview(coverage: Coverage) -> FixPreviewOut:
    def build_examples(groups: Sequence[list[QuestionRow]]) -> list[TopicExampleOut]:
        rows = [group[-1] for group in groups[:_EXAMPLE_COUNT]]
        return [TopicExampleOut(reply_id=row.reply_id, message=row.text) for row in rows]

    return FixPreviewOut(
        caught_count=coverage.caught_count,
        is_lower_bound=coverage.is_lower_bound,
        examples=build_examples(coverage.caught[::-1]),
        near_misses=build_examples(coverage.missed),
    )


def _build_fixes(session: Session, rows: Sequence[tuple[Fix, KnowledgeItem]]) -> list[FixOut]:
    targets = fixes.get_items(session, {item.target_id for _, item in rows if item.target_id})
    results = []
    for fix, item in rows:
        answer = item.text or None
        if item.target_id:
            target = targets.get(item.target_id)
            answer = get_linked_text(item.text, target.item.text) if target else None
        fields = {
            "id": item.id,
            "kind": item.kind,
            "questions": item.questions,
            "answer": answer,
            "item_id": item.target_id,
            "is_live": item.target_id is None or item.target_id in targets,
            "caught_count": fix.caught_count,
            "created_at": fix.created_at,
        }
        results.append(FixOut.model_validate(fields))
    return results
