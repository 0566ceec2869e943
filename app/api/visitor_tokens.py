"""Signed visitor tokens. The chat page sends one as a cookie, other sites as a bearer token."""

import hmac
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from itsdangerous import BadSignature, Signer
from sqlalchemy.exc import OperationalError
from sqlalchemy.exc import TimeoutError as DatabaseTimeoutError

from app.store import visitor_blocks, visitor_names, visitor_tokens
from app.store.columns import get_current_time
from app.store.database import Database

_RECORD_INTERVAL = timedelta(hours=1)  # the minimum time between two writes of a token's last use
_RECORD_TIMEOUT_SECONDS = 0.5


@dataclass(frozen=True)
class Visitor:
    name: str
    token: str
    is_renewed: bool  # this request issued the token, or extended its lifetime


class VisitorTokens:
    """The payload is `name:issued_at`, or only `name` under schema 0007."""

    def __init__(self, signing_key: str, database: Database) -> None:
        self._key = signing_key.encode()
        self._signer = Signer(signing_key, salt="visitor")
        self._database = database

    def verify_token(self, token: str) -> Visitor | None:
        """Return None unless this service signed `token`, and it is neither expired nor revoked."""
        try:
            name, *claims = self._signer.unsign(token).decode().split(":")
        except BadSignature:
            return None
        issued_at = datetime.fromtimestamp(int(claims[0]), UTC) if claims else None
        with self._database.read() as session:
            last_used_at = visitor_tokens.get_last_use(session, name, issued_at)
        if last_used_at is None:
            return None
        is_renewed = get_current_time() - last_used_at > _RECORD_INTERVAL
        if is_renewed:
            # A full disk or a held lock must not fail a read. The next request tries again.
            with (
                suppress(OperationalError, DatabaseTimeoutError),
                self._database.write(_RECORD_TIMEOUT_SECONDS) as session,
            ):
                visitor_tokens.record_use(session, name)
        return Visitor(name, token, is_renewed)

    def issue_token(self, network: str | None) -> Visitor:
        address_tag = (
            hmac.new(self._key, network.encode(), "sha256").hexdigest() if network else None
        )
        name = visitor_names.generate_name(address_tag)
        with self._database.read() as session:
            if visitor_blocks.is_address_blocked(session, name):
                name = visitor_names.add_block_marker(name)
        issued_at = int(get_current_time().timestamp())
        token = self._signer.sign(f"{name}:{issued_at}").decode()
        return Visitor(name, token, is_renewed=True)
