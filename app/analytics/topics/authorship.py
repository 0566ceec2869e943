"""Finds the users whose text a fix copies, so that erasure can reach it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sqlalchemy.orm import Session

from app.analytics.topics.indexing import get_question_text
from app.store import topic_questions
from model.policies.selector.terms import normalize_question


def find_authors(
    session: Session, questions: Iterable[str], answer: str, reply_id: str | None
) -> dict[str, set[str]]:
    """Return the users who asked each of `questions`, or who wrote `answer` as a correction.

    Case, spacing and punctuation are ignored: an edit of those removes nothing personal.
    """
    source_replies = topic_questions.list_source_replies(session, reply_id)
    replies = [*source_replies, *topic_questions.list_unstored_replies(session)]
    logged_questions = topic_questions.list_askers(session)
    logged_questions += [(get_question_text(reply), reply.user) for reply in replies]
    # A follow-up's stored question includes its subject, and its message does not.
    logged_questions += [(reply.history[-1].content, reply.user) for reply in replies]
    corrections = topic_questions.list_corrections(session, [reply.id for reply in source_replies])
    return dict([*_match_texts(questions, logged_questions), *_match_texts([answer], corrections)])


def _match_texts(
    texts: Iterable[str], written: Iterable[tuple[str, str]]
) -> Iterator[tuple[str, set[str]]]:
    """Yield each of `texts` that is among the (text, user) pairs `written`, with its users."""
    users_by_key = defaultdict[str, set[str]](set)
    for text, user in written:
        users_by_key[normalize_question(text)].add(user)
    for text in texts:
        if text and (users := users_by_key.get(normalize_question(text))):
            yield text, users
