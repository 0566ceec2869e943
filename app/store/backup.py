"""A backup is a zipped data directory with a SQLite database, also if the store is PostgreSQL.

The migrations that upgrade an old store therefore also upgrade an old backup.
"""

import re
import zlib
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import select

from app.data_directory import (
    ADMIN_KEY_FILE,
    CASES_FILE,
    DATABASE_FILE,
    INSTRUCTIONS_FILE,
    RULES_FILE,
    SIGNING_KEY_FILE,
)
from app.settings import Settings
from app.store import corrections, versions
from app.store.artifacts import ArtifactStore, DamagedArtifactError
from app.store.copying import copy_rows, is_store_empty
from app.store.database import Database, NewerSchemaError, increase_cache_size
from app.store.tables import Version

_CONFIG_FILES = (ADMIN_KEY_FILE, SIGNING_KEY_FILE, CASES_FILE, INSTRUCTIONS_FILE, RULES_FILE)
_VERSION_FILE_PATTERN = re.compile(r"versions/([0-9a-f]{32})/(\w+\.\w+)")


class BackupError(Exception):
    """A backup can't be restored. The message is meant for the operator."""


def create_backup(
    settings: Settings, database: Database, artifacts: ArtifactStore, path: Path
) -> list[str]:
    """Write a backup to `path`. Skip damaged versions, and return an error message for each."""
    error_messages = []
    with (
        TemporaryDirectory(dir=path.parent) as temp_directory,
        ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        with closing(Database(Path(temp_directory, DATABASE_FILE))) as backup_database:
            backup_database.migrate()
            with database.snapshot() as source, backup_database.write() as target:
                increase_cache_size(target)
                copy_rows(source, target)
                stored_versions = source.scalars(
                    select(Version).where(Version.state != "retired")
                ).all()
            for version in stored_versions:
                try:
                    files = {name: artifacts.read_file(version, name) for name in version.checksums}
                except DamagedArtifactError as error:
                    error_messages.append(f"{error}.")
                    with backup_database.write() as target:
                        versions.retire_damaged(target, version.number)
                    continue
                for name, data in files.items():
                    archive.writestr(f"versions/{version.artifact}/{name}", data)
        archive.write(Path(temp_directory, DATABASE_FILE), DATABASE_FILE)
        for name in _CONFIG_FILES:
            if (settings.data_dir / name).is_file():
                archive.write(settings.data_dir / name, name)
    return error_messages


def restore_backup(
    settings: Settings, database: Database, artifacts: ArtifactStore, path: Path
) -> None:
    """Restore the backup `path`. The rows commit last, so an interrupted restore can be rerun."""
    try:
        with ZipFile(path) as archive, TemporaryDirectory(dir=settings.data_dir) as temp_directory:
            if DATABASE_FILE not in archive.namelist():
                raise BadZipFile("it contains no database")
            with closing(
                Database(Path(archive.extract(DATABASE_FILE, temp_directory)))
            ) as backup_database:
                backup_database.migrate()
                with backup_database.read() as source, database.write() as target:
                    if not is_store_empty(target):
                        raise BackupError(
                            "This store already contains data. Restore into an empty one: "
                            "set RAPPORT_DATA_DIR or RAPPORT_DATABASE_URL."
                        )
                    _restore_files(archive, settings.data_dir, artifacts)
                    increase_cache_size(target)
                    copy_rows(source, target)
                    corrections.sync_answers(target, settings.system_prompt)
    except (BadZipFile, zlib.error, EOFError) as error:
        raise BackupError(f"{path} is not a valid backup ({error}).") from error
    except NewerSchemaError as error:
        raise BackupError("A newer Rapport wrote this backup. Upgrade Rapport.") from error


def _restore_files(archive: ZipFile, data_directory: Path, artifacts: ArtifactStore) -> None:
    for name in archive.namelist():
        if match := _VERSION_FILE_PATTERN.fullmatch(name):
            artifacts.write_file(match[1], match[2], archive.read(name))
        elif name in _CONFIG_FILES:
            (data_directory / name).touch(0o600)
            (data_directory / name).write_bytes(archive.read(name))
