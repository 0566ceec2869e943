"""Migrated, empty databases for tests to copy: running the migrations takes 0.3 s of CPU."""

from contextlib import closing
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from app.data_directory import DATABASE_FILE
from app.store.database import Database


def copy_sqlite_template(data_directory: Path) -> Path:
    """Return the path of the database in `data_directory`. Create it if it doesn't exist."""
    path = data_directory / DATABASE_FILE
    if not path.exists():
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(_build_sqlite_template())
    return path


def migrate_database(location: str | Path) -> None:
    with closing(Database(location)) as database:
        database.migrate()


@cache
def _build_sqlite_template() -> bytes:
    with TemporaryDirectory() as directory:
        path = Path(directory, DATABASE_FILE)
        migrate_database(path)  # closing the last connection checkpoints the WAL
        return path.read_bytes()
