"""The review of corrections, and the approved answers that they become.

`sync_answers` adds the answers. Whatever revokes a correction removes its answer in the same
transaction: see `ratings`, `users`, `erasure`, and the cascade from a deleted rating.
"""

from dataclasses import dataclass
from typing import Literal

from sqlalchemy import ColumnElement, Select, and_, exists, select
from sqlalchemy.orm import Session

from app.errors import NotFoundError
from app.store import knowledge_answers, learned_corrections, live_settings, raters, users
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import KnowledgeItem, Rating, Reply, ReviewStatus
from model.policies.transformer.rag_prompt import remove_passages

# needs_question: approved or trusted, but without an answer, since its message has no standalone
# meaning.
CorrectionFilter = Literal["pending", "approved", "refused", "needs_question"]

_HAS_ANSWER = exists().where(KnowledgeItem.rating_id == Rating.id).correlate(Rating)


@dataclass(frozen=True)
class Correction:
    rating: Rating
    reply: Reply
    question: str | None  # that it answers; None until an admin gives a standalone one
    answer_id: str | None  # None while it is not served


def list_corrections(
    session: Session, system_prompt: str, review: CorrectionFilter, limit: int, offset: int
) -> list[Correction]:
    """Return a page of current corrections, newest first."""
    if review == "needs_question":
        condition = _build_servable_filter(session) & ~_HAS_ANSWER
    else:
        condition = Rating.stands & (Rating.review == review)
    query = _select_corrections().where(condition).order_by(Rating.id.desc())
    rows = session.execute(query.limit(limit).offset(offset))
    system_prompts = _list_operator_prompts(session, system_prompt)
    return [_build_correction(system_prompts, *row) for row in rows]


def get_correction(session: Session, system_prompt: str, rating_id: int) -> Correction:
    row = session.execute(_select_corrections().where(Rating.id == rating_id)).one()
    return _build_correction(_list_operator_prompts(session, system_prompt), *row)


def approve_correction(
    session: Session, system_prompt: str, rating_id: int, question: str | None = None
) -> None:
    """Serve a correction as the answer to `question`, by default the user's own message."""
    rating = _set_review(session, rating_id, "approved")
    learned_corrections.mark_reviewed(session, _build_revision_filter(rating))
    if question:
        rating.question = question.strip()
        if answer := knowledge_answers.find_correction_answer(session, rating_id):
            knowledge_answers.update_answer(session, answer.id, questions=[question])
    sync_answers(session, system_prompt, Rating.id == rating_id)


def refuse_correction(session: Session, rating_id: int) -> list[int]:
    """Remove a correction's answer. Taint and return the versions whose adapter learned it."""
    rating = _set_review(session, rating_id, "refused")
    knowledge_answers.remove_correction_answers(session, Rating.id == rating_id)
    return learned_corrections.unlearn_refused(session, _build_revision_filter(rating))


def sync_answers(session: Session, system_prompt: str, *conditions: ColumnElement[bool]) -> None:
    """Give each rating that matches `conditions` an answer if, and only if, it may be served.

    An existing answer is not rewritten, since an admin may have edited it. The caller must take
    the advisory lock before any row lock.
    """
    acquire_advisory_lock(session)  # excludes a change of trust, and a second user's registration
    is_servable = _build_servable_filter(session)
    has_answer = Rating.id.in_(select(KnowledgeItem.rating_id))
    knowledge_answers.remove_correction_answers(session, *conditions, has_answer, ~is_servable)
    query = select(Rating, Reply).join(Reply, Reply.id == Rating.reply_id)
    query = query.where(*conditions, is_servable, ~_HAS_ANSWER).order_by(Rating.id)
    system_prompts = _list_operator_prompts(session, system_prompt)
    for rating, reply in session.execute(query.with_for_update(of=Rating)).all():
        if question := _find_question(system_prompts, rating, reply):
            answer = KnowledgeItem(
                kind="answer",
                text=rating.correction,
                questions=[question],
                rating_id=rating.id,
                author_digest=users.hash_name(rating.user),
                # The latest answer to a question wins, in whichever order they were approved.
                updated_at=rating.created_at,
            )
            session.add(answer)
    session.flush()


def sync_all_answers(database: Database, system_prompt: str) -> None:
    """Run `sync_answers` on every rating, after a migration, an import or a restore."""
    with database.write() as session:
        sync_answers(session, system_prompt)


def _build_servable_filter(session: Session) -> ColumnElement[bool]:
    # `local_only` needn't be this process's setting: the first chat with a key or in public mode
    # registers a second user.
    is_allowed = raters.build_trainable_correction_filter(session, local_only=True)
    return Rating.review.in_(["pending", "approved"]) & Rating.correction.is_not(None) & is_allowed


def _set_review(session: Session, rating_id: int, review: ReviewStatus) -> Rating:
    acquire_advisory_lock(session)
    rating = session.get(Rating, rating_id, with_for_update=True)
    if rating is None or not (rating.stands and rating.correction):
        raise NotFoundError(f"There is no correction {rating_id} that still stands.", "id")
    rating.review = review
    return rating


def _build_revision_filter(rating: Rating) -> ColumnElement[bool]:
    """A change of the score appends a revision, and a version may have learned an earlier one."""
    return and_(
        Rating.reply_id == rating.reply_id,
        Rating.user == rating.user,
        Rating.correction == rating.correction,
    )


def _select_corrections() -> Select[Rating, Reply, KnowledgeItem]:
    query = select(Rating, Reply, KnowledgeItem).join(Reply, Reply.id == Rating.reply_id)
    return query.outerjoin(KnowledgeItem, KnowledgeItem.rating_id == Rating.id)


def _list_operator_prompts(session: Session, system_prompt: str) -> set[str]:
    """Include former ones, so that editing the prompt leaves earlier corrections standalone."""
    return {system_prompt, *live_settings.list_system_prompts(session)}


def _build_correction(
    system_prompts: set[str], rating: Rating, reply: Reply, answer: KnowledgeItem | None
) -> Correction:
    if answer:
        return Correction(rating, reply, next(iter(answer.questions), None), answer.id)
    return Correction(rating, reply, _find_question(system_prompts, rating, reply), None)


def _find_question(system_prompts: set[str], rating: Rating, reply: Reply) -> str | None:
    """Return the admin's question, or the user's message if `system_prompts` has its context.

    After an earlier turn or a caller's own system prompt, the correction may hold only there.
    """
    if rating.question:
        return rating.question
    *context, message = reply.history
    is_standalone = message.role == "user" and all(
        earlier.role == "system" and remove_passages(earlier.content) in system_prompts
        for earlier in context
    )
    return (message.content.strip() or None) if is_standalone else None
