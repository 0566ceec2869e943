"""Routes a request to the live version, the canary, or the anchor for the control group.

Traffic is split by hashing, so that every replica routes identically, also after a restart.
"""

from hashlib import sha256

from app.serving.loader import LoadedVersion
from app.serving.version_manager import ActiveVersions
from app.settings import Settings
from app.store.ratings import OPERATOR


def route_request(
    active_versions: ActiveVersions, settings: Settings, user: str, conversation_key: str
) -> LoadedVersion:
    """Return the version that answers `user`. `conversation_key` is constant across turns."""
    if is_in_control_group(settings, user, conversation_key):
        return active_versions.anchor
    if canary := active_versions.canary:
        position = _hash_to_unit_interval(f"canary {canary.number}", conversation_key)
        if position < settings.canary_share:
            return canary
    return active_versions.live


def is_in_control_group(settings: Settings, user: str, conversation_key: str) -> bool:
    # All requests without a user are attributed to `OPERATOR`, so they are split by conversation.
    assignment_key = conversation_key if user == OPERATOR else user
    return _hash_to_unit_interval("control", assignment_key) < settings.control_share


def _hash_to_unit_interval(salt: str, key: str) -> float:
    """Return a deterministic value that is uniform in [0, 1) over `key`."""
    digest = sha256(f"{salt} {key}".encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
