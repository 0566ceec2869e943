"""The signed cookie that distinguishes the clients of a keyless service.

A proxy on the same machine can make anyone look local, so a client without a key may read only
the conversations that it opened. Their ids start with a tag of its session.
"""

import hmac
import secrets

from itsdangerous import BadSignature, Signer


class SessionCookies:
    def __init__(self, signing_key: str) -> None:
        self._key = signing_key.encode()
        self._signer = Signer(signing_key, salt="session")
        # Cookies ignore the port, so two services on localhost must not share a cookie name.
        self.name = f"rapport_session_{self._compute_digest('cookie name')[:8]}"

    def issue_cookie(self) -> str:
        return self._signer.sign(secrets.token_hex(16)).decode()

    def get_tag(self, cookie: str) -> str | None:
        """Return the session's tag, or None if this service did not sign `cookie`."""
        try:
            return self._compute_digest(self._signer.unsign(cookie).decode())[:16]
        except BadSignature:
            return None

    def _compute_digest(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()
