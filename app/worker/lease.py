"""One worker trains at a time: the one that holds the running round's lease.

The expiry time only decides when another worker may take over. `Round.attempts` is the fencing
token: a takeover increments it and every write checks it, so a stalled holder cannot publish.
"""

import logging
import socket
from contextlib import AbstractContextManager

import psutil
from sqlalchemy.exc import SQLAlchemyError

from app.store import rounds
from app.store.columns import get_current_time
from app.store.database import Database, describe_database_error
from app.store.tables import Round
from app.worker.timing import call_periodically

log = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 4


def get_holder_name() -> str:
    return _format_holder_name(psutil.Process())


def is_claimable(round_: Round) -> bool:
    """Return whether the lease of `round_` has expired, or its holder has exited or is the caller.

    The caller is idle, so a lease in its name remains from an interrupted attempt.
    """
    if (
        round_.holder is None
        or round_.leased_until is None
        or round_.leased_until < get_current_time()
    ):
        return True
    host, pid, _ = round_.holder.rsplit(" ", 2)
    if host != socket.gethostname():
        return False
    try:
        process = psutil.Process(int(pid))
        is_same_process = _format_holder_name(process) == round_.holder
        is_alive = is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except psutil.AccessDenied:
        return False
    return not is_alive or round_.holder == get_holder_name()


def keep_lease_renewed(database: Database, claimed_round: Round) -> AbstractContextManager[None]:
    """Renew the lease of `claimed_round` in a background thread for the duration of the block."""

    def renew_lease() -> None:
        try:
            with database.write() as session:
                rounds.renew_lease(session, claimed_round)
        except SQLAlchemyError as error:
            log.warning(
                "Round %d's lease wasn't renewed: %s",
                claimed_round.id,
                describe_database_error(error),
            )

    interval_seconds = rounds.LEASE_DURATION.total_seconds() / _RENEWALS_PER_LEASE
    return call_periodically(renew_lease, interval_seconds)


def _format_holder_name(process: psutil.Process) -> str:
    """Return the host, pid and creation time of `process`. The pid alone can be reused."""
    return f"{socket.gethostname()} {process.pid} {process.create_time():.0f}"
