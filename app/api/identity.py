"""Authorization: which user a caller may act for, and which conversations it may access."""

import re
from dataclasses import dataclass

from app.errors import ForbiddenError, NotFoundError, UnauthorizedError
from app.store import visitor_names
from app.store.ratings import OPERATOR

_ID_PREFIX = "conv-"
# These ids are unguessable, so a keyless program that keeps no cookie uses one as its credential.
# Private ids don't match, and neither do imported ids such as "17".
_CAPABILITY_ID_PATTERN = re.compile(_ID_PREFIX + r"([0-9a-f]{16}-)?[0-9a-f]{32}")


@dataclass(frozen=True)
class Identity:
    visitor: str | None = None  # an anonymous user of a public service; None for the operator
    is_admin: bool = False
    is_keyless: bool = False  # admitted only because the request looks local
    session_tag: str | None = None  # from the session cookie of a keyless service
    has_private_conversations: bool = False  # the id alone gives no access to its new conversations

    @property
    def is_address_blocked(self) -> bool:
        """Whether the visitor's token was issued while a visitor at its address was blocked."""
        return self.visitor is not None and visitor_names.has_block_marker(self.visitor)

    def resolve_user(self, requested_user: str | None) -> str:
        """Return the user that the request acts for. A visitor can act only for itself."""
        if self.visitor is None:
            return requested_user or OPERATOR
        if requested_user and requested_user != self.visitor:
            raise ForbiddenError("user: a visitor can't name a user.", "user")
        return self.visitor

    def get_new_conversation_prefix(self) -> str:
        return self._session_prefix + ("private-" if self.has_private_conversations else "")

    def get_readable_prefix(self) -> str:
        """Return the prefix of the conversation ids that the caller may list, read and delete."""
        if not self.is_keyless:
            return ""
        if self.session_tag is None:
            raise UnauthorizedError(
                "Stored conversations need a key. Send the admin key, from the file admin-key in "
                "the data directory, as `Authorization: Bearer <key>`.",
                code="key_required",
            )
        return self._session_prefix

    def check_conversation_read(self, conversation_id: str) -> None:
        """Raise unless the caller may read or delete the conversation."""
        # The same error as for a missing conversation, so that ids can't be probed.
        if not conversation_id.startswith(self.get_readable_prefix()):
            raise NotFoundError(
                "conversation_id names no conversation of this user.", "conversation_id"
            )

    def check_conversation_use(self, conversation_id: str) -> None:
        """Raise unless the caller may continue, regenerate or rate the conversation."""
        if not _CAPABILITY_ID_PATTERN.fullmatch(conversation_id):
            self.check_conversation_read(conversation_id)

    @property
    def _session_prefix(self) -> str:
        return f"{_ID_PREFIX}{self.session_tag}-" if self.session_tag else _ID_PREFIX
