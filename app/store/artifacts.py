"""Versions' files. An artifact is a write-once directory, valid once a version refers to it."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from app.store.tables import Version

ADAPTER_FILE = "adapter_model.safetensors"
ADAPTER_CONFIG_FILE = "adapter_config.json"
OPTIMIZER_FILE = "optimizer.safetensors"
SELECTOR_FILE = "selector.safetensors"
SELECTOR_ROWS_FILE = "selector_rows.safetensors"  # the ids of the rows that it was fitted on
INSTRUCTION_POLICY_FILE = "instructions.safetensors"
INSTRUCTION_ROWS_FILE = "instruction_rows.safetensors"
GENERATOR_FILES = (ADAPTER_FILE, ADAPTER_CONFIG_FILE, OPTIMIZER_FILE)
SELECTOR_FILES = (SELECTOR_FILE, SELECTOR_ROWS_FILE)

# botocore's defaults, 60 s for each of several attempts, would delay a hot swap.
_S3_CLIENT_CONFIG = {"connect_timeout": 5, "read_timeout": 15, "retries": {"total_max_attempts": 2}}
# An upload first waits for "100 Continue", which `_S3_CLIENT_CONFIG` doesn't limit.
_UPLOAD_TIMEOUT_SECONDS = 300.0


class DamagedArtifactError(Exception):
    """A version's file is unreadable or differs from what was written."""


class MissingArtifactError(DamagedArtifactError):
    """The store is reachable and reports that the file does not exist."""

    def __init__(self, name: str, version: int) -> None:
        super().__init__(
            f"{name} of version {version} can't be read, since it is missing. "
            "Restore the store of versions, or run `rapport rollback`"
        )


class CorruptArtifactError(DamagedArtifactError):
    """The file exists and fails its checksum, so a retry can't succeed."""

    def __init__(self, name: str, version: int) -> None:
        super().__init__(f"{name} of version {version} fails its checksum")
        self.version = version


class ArtifactStore:
    """Each fsspec backend has its own exception types, so the methods catch `Exception`."""

    def __init__(self, location: str | Path) -> None:
        options = {"config_kwargs": _S3_CLIENT_CONFIG} if str(location).startswith("s3://") else {}
        self._filesystem, self._root = url_to_fs(str(location), use_listings_cache=False, **options)
        if options:
            self._filesystem.retries = 1  # s3fs would repeat each botocore attempt 5 times
        self.on_before_write: Callable[[str], None] = lambda _: None  # receives the new key
        self._is_local = isinstance(self._filesystem, LocalFileSystem)
        if self._is_local:
            Path(self._root).mkdir(exist_ok=True)

    def write_artifact(self, files: Mapping[str, bytes]) -> tuple[str, dict[str, str]]:
        """Store `files` durably, and return the artifact's key and each file's SHA-256."""
        key = uuid4().hex
        self.on_before_write(key)
        try:
            for name, data in files.items():
                self.write_file(key, name, data)
        except OSError:
            self.delete_artifact(key)  # or retries would use up a nearly full disk
            raise
        return key, {name: sha256(data).hexdigest() for name, data in files.items()}

    def write_file(self, key: str, name: str, data: bytes) -> None:
        if self._is_local:
            _write_durably(Path(self._root, key, name), data)
            return
        try:
            self._filesystem.pipe_file(
                f"{self._root}/{key}/{name}", data, timeout=_UPLOAD_TIMEOUT_SECONDS
            )
        except Exception as error:
            raise OSError(0, f"The store of versions failed: {_describe_error(error)}") from error

    def read_file(self, version: Version, name: str) -> bytes:
        file_label = f"{name} of version {version.number}"
        if version.state == "retired":
            raise DamagedArtifactError(f"Version {version.number} is retired, and its files gone")
        try:
            data: bytes = self._filesystem.cat_file(f"{self._root}/{version.artifact}/{name}")
        except FileNotFoundError as error:
            raise MissingArtifactError(name, version.number) from error
        except Exception as error:
            raise DamagedArtifactError(
                f"{file_label} can't be read ({_describe_error(error)})"
            ) from error
        if sha256(data).hexdigest() != version.checksums[name]:
            raise CorruptArtifactError(name, version.number)
        return data

    def delete_artifact(self, key: str) -> bool:
        """Delete the directory `key`, and return whether it is gone."""
        directory = f"{self._root}/{key}"
        with suppress(Exception):
            self._filesystem.rm(directory, recursive=True)
        try:  # s3fs raises nothing if a bulk delete is denied
            return not self._filesystem.find(directory)
        except Exception:
            return False


def _describe_error(error: Exception) -> str:
    """Return the cause of `error` without its message, which can contain credentials."""
    return getattr(error, "strerror", None) or type(error).__name__


def _write_durably(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)  # the root may have been deleted
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    # A new file is durable only once its directory is synced, which Windows doesn't support.
    for directory in path.parents[:2] if os.name == "posix" else ():
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
