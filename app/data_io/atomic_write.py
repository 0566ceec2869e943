"""Writes a file or a directory so that a failure leaves no partial output."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import move
from tempfile import TemporaryDirectory


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path to create. It is moved to `target` if the block doesn't raise."""
    target = target.resolve()
    with TemporaryDirectory(prefix=".rapport-", dir=target.parent) as directory:
        temporary_path = Path(directory, target.name)
        yield temporary_path
        if target.is_dir():  # a mount point or the working directory can't be replaced
            for file in temporary_path.iterdir():
                move(file, target)  # `Path.move_into` would overwrite an existing file
        else:
            temporary_path.replace(target)


@contextmanager
def write_private_file(target: Path) -> Iterator[Path]:
    """Like `write_atomically`, for a file with users' data: only its owner can read it."""
    with write_atomically(target) as temporary_path:
        temporary_path.touch(0o600)
        yield temporary_path
