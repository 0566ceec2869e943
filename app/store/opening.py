"""Opens the database and the artifact store that the settings name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from tempfile import TemporaryFile

from sqlalchemy.exc import ArgumentError, DBAPIError

from app.data_directory import DATABASE_FILE
from app.errors import StartupError
from app.settings import Settings
from app.store import corrections
from app.store.artifacts import ArtifactStore
from app.store.database import Database, NewerSchemaError, describe_database_error


def open_store(settings: Settings) -> tuple[Database, ArtifactStore]:
    """Create or open the store of `settings` and migrate it. Raise `StartupError` on failure."""
    data_directory = settings.data_dir
    try:
        data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        TemporaryFile(dir=data_directory).close()
    except OSError as error:
        raise StartupError(
            f"Can't write to the data folder {data_directory} ({error.strerror}). "
            "Set RAPPORT_DATA_DIR to a folder that you can write to."
        ) from error
    artifacts = _open_artifacts(settings)
    url = settings.database_url
    try:
        database = Database(url.get_secret_value() if url else data_directory / DATABASE_FILE)
    except (ArgumentError, ValueError) as error:
        raise StartupError(
            "RAPPORT_DATABASE_URL is not a database address. "
            "Write it as postgresql://user:password@host/name or sqlite:///path/to/file."
        ) from error
    try:
        database.migrate()
        corrections.sync_all_answers(database, settings.system_prompt)
    except DBAPIError as error:
        cause = describe_database_error(error)
        raise StartupError(
            f"Can't open the database {database.engine.url.set(query={})} ({cause}). "
            "Check that it is running, and that RAPPORT_DATABASE_URL is right."
        ) from error
    except NewerSchemaError as error:
        raise StartupError("A newer Rapport wrote this database. Upgrade Rapport.") from error
    return database, artifacts


@contextmanager
def connect_store(
    settings: Settings, *, must_exist: bool = False
) -> Iterator[tuple[Database, ArtifactStore]]:
    """Like `open_store`, but close the database on exit. With `must_exist`, create no store."""
    if must_exist and not (settings.database_url or settings.data_dir.exists()):
        raise StartupError(f"There is no store in RAPPORT_DATA_DIR={settings.data_dir}.")
    database, artifacts = open_store(settings)
    with closing(database):
        yield database, artifacts


def _open_artifacts(settings: Settings) -> ArtifactStore:
    try:
        return ArtifactStore(settings.versions_url or settings.data_dir / "versions")
    except (ImportError, ValueError, OSError) as error:
        raise StartupError(
            f"Can't use the store of versions ({error}). RAPPORT_VERSIONS_URL is a folder that you "
            "can write to, or s3://bucket/prefix with the `s3` extra installed."
        ) from error
