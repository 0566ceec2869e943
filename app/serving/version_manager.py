"""The active versions, and the hot swap that replaces them."""

import logging
from dataclasses import dataclass
from functools import lru_cache
from threading import Event, Lock, Thread

from sqlalchemy.orm import Session

from app.errors import ConflictError, StartupError
from app.heap import trim_heap
from app.serving.loader import LoadedVersion, PolicyLoader
from app.store import versions
from app.store.artifacts import CorruptArtifactError, DamagedArtifactError, MissingArtifactError
from app.store.database import Database, acquire_advisory_lock
from app.store.tables import Version
from model.errors import UnusableModelError

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.2
_RETRY_INTERVAL_SECONDS = 2
_MAX_CACHED_VERSIONS = 4
_LOAD_ERRORS = (DamagedArtifactError, StartupError, UnusableModelError)
_OPERATOR_REASON = "The operator chose it."
_NO_EARLIER_VERSION_MESSAGE = (
    "No version was live before it. Promote 0 to serve the pretrained model."
)
_LOST_PREDECESSORS_MESSAGE = (
    "The files of this model's earlier versions are lost. Restore them, run `rapport train`, "
    "or promote 0 to serve the pretrained model."
)


@dataclass(frozen=True)
class ActiveVersions:
    live: LoadedVersion
    anchor: LoadedVersion
    canary: LoadedVersion | None = None

    def find_version(self, number: int) -> LoadedVersion | None:
        for version in (self.live, self.anchor, self.canary):
            if version and version.number == number:
                return version
        return None


class VersionManager:
    """Polls the store and swaps `active_versions`. A running reply keeps its initial version."""

    def __init__(self, database: Database, loader: PolicyLoader, model: str) -> None:
        self._database = database
        self._loader = loader
        self._model_name = model
        self._swap_lock = Lock()
        self._closed = Event()
        self._load_cached_version = lru_cache(_MAX_CACHED_VERSIONS)(loader.load_version)
        self._taint_count = 0
        fallback_version = self._load_fallback_version()
        self.active_versions = ActiveVersions(fallback_version, fallback_version)
        self.error_message: str | None = None  # why `active_versions` differs from the store
        self.refresh_versions()
        self._thread = Thread(target=self._poll_deployment, name="live-version", daemon=True)
        self._thread.start()

    @property
    def live_version(self) -> LoadedVersion:
        return self.active_versions.live

    def load_version(self, number: int) -> LoadedVersion:
        """Return version `number`. Raise `ConflictError` if it is retired or fails to load."""
        try:
            versions.check_servable(self._loader.find_version(number))  # even if cached
            return self._load_cached_version(number)
        except _LOAD_ERRORS as error:
            raise ConflictError(f"{str(error).rstrip('.')}.", "version") from error

    def promote_version(self, number: int) -> LoadedVersion:
        """Make a version live for every replica, and serve it here before returning."""
        base = self._reload_version(number).base
        with self._database.write() as session:
            versions.promote_version(session, self._model_name, base, number, _OPERATOR_REASON)
        return self.refresh_versions()

    def roll_back(self, expected_version: int | None = None) -> LoadedVersion:
        """Promote the live version's predecessor, provided that `expected_version` is live."""
        base = self._loader.get_active_base()
        with self._database.read() as session:
            live_number = _check_live_version(session, base, expected_version)
            live = versions.get_version(session, base, live_number)
        if live is None:
            raise ConflictError("The base model is live, so there is nothing to roll back.")
        target, skipped_numbers = self._find_rollback_target(live)
        reason = _OPERATOR_REASON
        if skipped_numbers:
            reason += (
                f" Skipped versions whose files are lost: {', '.join(map(str, skipped_numbers))}."
            )
        with self._database.write() as session:
            acquire_advisory_lock(session)
            _check_live_version(session, base, expected_version, lock=True)
            versions.promote_version(session, self._model_name, target.base, target.number, reason)
            if skipped_numbers:
                versions.mark_all_untrained(session)
        return self.refresh_versions()

    def refresh_versions(self) -> LoadedVersion:
        """Swap to the deployment's versions if they load, and return the live version."""
        with self._swap_lock:
            error_message = None
            try:
                self._swap_versions()
            except Exception as error:  # the polling thread must survive any failure
                cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
                error_message = f"Still serving version {self.live_version.number}: {cause}."
            if error_message and error_message != self.error_message:
                log.error(error_message)
            self.error_message = error_message
            return self.live_version

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _reload_version(self, number: int) -> LoadedVersion:
        """Load a version and its anchor from their files, as the next start-up will."""
        self._load_cached_version.cache_clear()
        loaded_version = self.load_version(number)
        self.load_version(loaded_version.anchor)
        return loaded_version

    def _find_rollback_target(self, live: Version) -> tuple[LoadedVersion, list[int]]:
        """Return the nearest predecessor that loads, and the numbers of the versions skipped.

        An unreachable artifact store raises ConflictError: an outage is no evidence of loss.
        """
        skipped_numbers: list[int] = []
        version = live
        while True:
            with self._database.read() as session:
                number = versions.find_rollback_target(session, version)
                predecessor = versions.find_version(session, number) if number else None
            is_custom = predecessor is not None and predecessor.is_custom
            if number is None or number in skipped_numbers:
                raise ConflictError(
                    _LOST_PREDECESSORS_MESSAGE if skipped_numbers else _NO_EARLIER_VERSION_MESSAGE
                )
            if skipped_numbers and live.is_custom and not is_custom:
                raise ConflictError(
                    _LOST_PREDECESSORS_MESSAGE
                )  # the pretrained model is unrestricted
            try:
                return self._reload_version(number), skipped_numbers
            except ConflictError as error:
                is_lost = isinstance(error.__cause__, MissingArtifactError | CorruptArtifactError)
                is_retired = predecessor is not None and predecessor.state == "retired"
                if predecessor is None or not (is_lost or (skipped_numbers and is_retired)):
                    raise
                skipped_numbers.append(number)
                version = predecessor

    def _load_fallback_version(self) -> LoadedVersion:
        """Return the version to serve if the live one fails to load at start-up.

        A custom model falls back to its anchor, never to the unrestricted pretrained model.
        """
        with self._database.read() as session:
            custom_deployment = versions.find_active_custom_deployment(session)
        if custom_deployment is None:
            return self._load_cached_version(0)
        live = self._loader.find_version(custom_deployment.live_version)
        try:
            return self._load_cached_version(live.anchor if live else 0)
        except _LOAD_ERRORS as error:
            raise StartupError(
                f"The custom model can't be loaded: {str(error).rstrip('.')}. "
                "Restore its files, or train it again with `rapport train`."
            ) from error

    def _poll_deployment(self) -> None:
        while not self._closed.wait(
            _RETRY_INTERVAL_SECONDS if self.error_message else _POLL_INTERVAL_SECONDS
        ):
            self.refresh_versions()

    def _swap_versions(self) -> None:
        """The hot swap: load the deployment's versions, and replace `active_versions`."""
        base = self._loader.get_active_base()
        with self._database.read() as session:
            deployment = versions.get_deployment(session, base)
        if deployment.is_custom and not deployment.is_active:
            return  # it was deactivated between the two reads
        previous_versions = self.active_versions

        def reuse_or_load_version(number: int) -> LoadedVersion:
            return previous_versions.find_version(number) or self._load_cached_version(number)

        live = reuse_or_load_version(deployment.live_version)
        anchor = reuse_or_load_version(live.anchor)
        if live is not previous_versions.live:
            self.active_versions = ActiveVersions(live, anchor)  # even if the canary fails to load
            log.info("Serving version %d", live.number)
            trim_heap()
        canary_number = deployment.canary_version
        canary = None if canary_number is None else reuse_or_load_version(canary_number)
        self.active_versions = ActiveVersions(live, anchor, canary)
        # A cached version may be about to be retired, and would stay loaded here and in vLLM.
        if self.active_versions != previous_versions or deployment.taint_count != self._taint_count:
            self._taint_count = deployment.taint_count
            self._load_cached_version.cache_clear()


def get_deployed_version(session: Session, base: str, *, lock: bool = False) -> int:
    """Return the number of the stored live version, which may have failed to load."""
    deployment = versions.get_deployment(session, base, lock=lock)
    return (versions.find_active_custom_deployment(session) or deployment).live_version


def _check_live_version(
    session: Session, base: str, expected_version: int | None, *, lock: bool = False
) -> int:
    """Return the live version's number. Raise ConflictError if it isn't `expected_version`."""
    live_number = get_deployed_version(session, base, lock=lock)
    if expected_version not in (None, live_number):
        message = f"Version {live_number} is live, not version {expected_version}."
        raise ConflictError(message, "expected_live_version", "stale_version")
    return live_number
