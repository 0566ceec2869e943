"""The run of failed or rejected rounds that the retry backoff is based on."""

from itertools import takewhile

from sqlalchemy.orm import Session

from app.store import rounds
from app.store.tables import Round

MAX_BACKOFF_EXPONENT = 6


def list_recent_failed_rounds(session: Session) -> list[Round]:
    """Return the latest consecutive rounds that failed or were rejected, newest first."""
    # The limit allows for a running and a queued round.
    recent_rounds = rounds.list_rounds(session, MAX_BACKOFF_EXPONENT + 2)
    finished_rounds = (round_ for round_ in recent_rounds if round_.finished_at)
    return list(takewhile(_is_failure, finished_rounds))


def _is_failure(round_: Round) -> bool:
    return round_.state == "failed" or round_.outcome == "rejected"
