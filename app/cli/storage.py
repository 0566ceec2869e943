"""Commands that open the store directly, whether or not a server is running."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy from sqlalchemy.exc import DBAPIError

from app.cli.terminal import exit_with_error, print_text
from app.data_io.atomic_write import write_private_file
from app.errors import StartupError
lazy from app.settings import Settings
lazy from app.store.artifacts import ArtifactStore, DamagedArtifactError
lazy from app.store.backup import BackupError, create_backup, restore_backup
lazy from app.store.database import Database, describe_database_error
lazy from app.store.opening import connect_store


def migrate_database() -> None:
    """Upgrade the database's schema. Every command that opens the database does so too."""
    with open_store_or_exit():
        print_text("The database is up to date.")


def back_up_store(
    file: Annotated[Path, typer.Argument(description="A new file, such as rapport.zip.")],
) -> None:
    """Write the rows, the versions and the keys to one file."""
    if file.exists():
        exit_with_error(f"{file} exists. Name a new file.")
    with open_store_or_exit(must_exist=True) as store, write_private_file(file) as temporary_path:
        version_errors = create_backup(*store, temporary_path)
    print_text(f"Wrote {file}.")
    if version_errors:
        exit_with_error("\n".join(["It lacks these versions:", *version_errors]))


def restore_store(file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Restore a backup into an empty store."""
    try:
        with open_store_or_exit() as store:
            restore_backup(*store, file)
    except BackupError as error:
        exit_with_error(str(error))
    print_text("Restored. A running server uses the backup's keys from its next start.")


@contextmanager
def open_store_or_exit(
    *, must_exist: bool = False
) -> Iterator[tuple[Settings, Database, ArtifactStore]]:
    """Yield the store. On a database or file error, print one line and exit with code 1."""
    try:
        settings = Settings.from_environment()
        with connect_store(settings, must_exist=must_exist) as (database, artifacts):
            yield settings, database, artifacts
    except (DamagedArtifactError, StartupError) as error:
        exit_with_error(str(error))
    except DBAPIError as error:
        cause = describe_database_error(error)
        exit_with_error(f"The database failed ({cause}). Nothing was changed.")
    except BrokenPipeError:
        raise  # as with `| head`; Typer exits silently on it
    except OSError as error:
        exit_with_error(f"A file can't be written ({error.strerror or error}).")
