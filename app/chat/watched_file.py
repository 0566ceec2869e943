"""A configuration file that is reloaded when it changes."""

import logging
from collections.abc import Callable
from pathlib import Path
from threading import Lock

from app.errors import StartupError

log = logging.getLogger(__name__)


class WatchedFile[Content]:
    """The result of `read_file(path)`, or None while `path` is missing and not `required`.

    An error of the first read propagates. After a later one, the last valid content stays in use.
    """

    def __init__(self, path: Path, read_file: Callable[[Path], Content], *, required: bool) -> None:
        self._path = path
        self._read_file = read_file
        self._is_required = required
        self._reload_lock = Lock()
        self._signature = self._get_signature()
        self._content = self._load_content()
        self.error_message: str | None = None

    def get_content(self) -> Content | None:
        signature = self._get_signature()
        # While one caller reloads, the others get the old content instead of blocking.
        if signature != self._signature and self._reload_lock.acquire(blocking=False):
            try:
                self._signature = signature
                self._reload_content()
            finally:
                self._reload_lock.release()
        return self._content

    def _reload_content(self) -> None:
        try:
            self._content = self._load_content()
        except Exception as error:
            if isinstance(error, StartupError):
                cause = str(error)
            else:
                cause = f"{self._path} can't be read ({type(error).__name__})."
            self.error_message = f"{cause} Its last valid content stays in use."
            log.error(self.error_message)
        else:
            self.error_message = None

    def _load_content(self) -> Content | None:
        return self._read_file(self._path) if self._is_required or self._signature else None

    def _get_signature(self) -> tuple[int, int, int] | None:
        """Return the file's (inode, modification time, size), or None if it is inaccessible."""
        try:
            file_stat = self._path.stat()
        except OSError:
            return None
        return file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_size
