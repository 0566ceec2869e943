"""Checks that a chat can be stored, by committing a write."""

import asyncio
import time
from uuid import uuid4

from sqlalchemy import delete, false
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.store.database import Database
from app.store.tables import Conversation, Reply

WRITE_TIMEOUT_SECONDS = 2.0
RESULT_TTL_SECONDS = 1.0  # /readyz needs no key, so requests must not cause a write each
_RESPONSE_MARGIN_SECONDS = 1.0
# More pages than a reply with a full default context takes, so a full disk fails the probe first.
_PAYLOAD = "x" * 65_536


class ReadinessProbe:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._task: asyncio.Task[Exception | None] | None = None
        self._expires_at = 0.0

    async def check_writable(self) -> None:
        """Raise the database's error unless a write commits. Concurrent calls share one write."""
        if self._task is None or (self._task.done() and time.monotonic() >= self._expires_at):
            self._task = asyncio.create_task(asyncio.to_thread(self._try_write))
        # A frozen server or disk blocks the thread beyond any lock timeout.
        timeout = WRITE_TIMEOUT_SECONDS + _RESPONSE_MARGIN_SECONDS
        task = self._task
        await asyncio.wait([task], timeout=timeout)
        if not task.done():
            raise DatabaseTimeoutError(f"the readiness probe did not commit within {timeout:g} s")
        if error := task.result():
            raise error

    def _try_write(self) -> Exception | None:
        try:
            with self._database.write(WRITE_TIMEOUT_SECONDS) as session:
                conversation = Conversation(id=f"probe-{uuid4().hex}", user="", title=_PAYLOAD)
                session.add(conversation)
                session.flush()
                session.delete(conversation)
                session.execute(delete(Reply).where(false()))  # takes PostgreSQL's table lock
        except Exception as error:  # raised in each request that shares this result
            return error
        finally:
            self._expires_at = time.monotonic() + RESULT_TTL_SECONDS
        return None
