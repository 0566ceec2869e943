"""Fault injection for a `BusyService`. Each fault lasts until its effect has been observed."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryFile

import psutil
from sqlalchemy import select

from app.store.artifacts import ADAPTER_FILE, ArtifactStore
from app.store.database import Database
from app.store.tables import Deployment, Version
from rapport_client.types import Status
from tests.support.busy_service import BusyService
from tests.support.object_store import ObjectStore

_MAX_DISK_BYTES = 2 << 30
_MIN_ERROR_COUNT = 4


def inject_database_outage(service: BusyService, outage: AbstractContextManager[object]) -> None:
    with outage:
        _wait_for_errors(service)


def inject_full_disk(service: BusyService, small_disk: Path | None) -> None:
    """Fill `small_disk`, or without one set the processes' file size limit to 0."""
    with _fill_disk(small_disk) if small_disk else _forbid_file_writes(service):
        _wait_for_errors(service)


def inject_object_store_outage(service: BusyService, store: ObjectStore) -> None:
    store.kill()
    service.wait_for_status(_has_failed_round, "a round to fail")
    service.wait_for_activity()
    store.start()


def corrupt_live_version(
    service: BusyService, database: Database, artifacts: ArtifactStore
) -> None:
    """Flip one bit of the live adapter, with both processes stopped since the API caches it."""
    service.kill("worker")
    service.kill("API")
    with database.read() as session:
        version = session.scalars(
            select(Version).join(Deployment, Deployment.live_version == Version.number)
        ).one()
    adapter_bytes = bytearray(artifacts.read_file(version, ADAPTER_FILE))
    adapter_bytes[-4] ^= 1  # in the weights, not the header, so only the checksum detects it
    artifacts.write_file(version.artifact, ADAPTER_FILE, bytes(adapter_bytes))
    service.start("API")
    service.wait_for_status(bool, "the API to start")
    reply_count = len(service.served_versions)
    service.wait_until(lambda: len(service.served_versions) > reply_count, "a reply")
    service.start("worker")
    service.wait_for_new_version()
    if version.number in service.served_versions[reply_count:]:
        raise AssertionError(f"version {version.number} was served after it was corrupted")


def _wait_for_errors(service: BusyService) -> None:
    target_count = service.error_counts[503] + _MIN_ERROR_COUNT
    service.wait_until(
        lambda: service.error_counts[503] >= target_count, "requests to be refused with 503"
    )


def _has_failed_round(status: Status) -> bool:
    return " failed: " in status["learning"]


@contextmanager
def _fill_disk(disk: Path) -> Iterator[None]:
    if shutil.disk_usage(disk).total > _MAX_DISK_BYTES:
        raise ValueError(f"{disk} is on a disk of over 2 GiB, which others may be using")
    with TemporaryFile(dir=disk, buffering=0) as filler:
        try:
            while True:
                filler.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        yield


@contextmanager
def _forbid_file_writes(service: BusyService) -> Iterator[None]:
    processes = [psutil.Process(process.pid) for process in service.processes.values()]
    soft_limit, hard_limit = psutil.Process().rlimit(psutil.RLIMIT_FSIZE)
    for process in processes:
        process.rlimit(psutil.RLIMIT_FSIZE, (0, hard_limit))
    yield
    for process in processes:
        process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))
