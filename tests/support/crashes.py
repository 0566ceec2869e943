"""The crash test: injects faults into a busy service, and verifies that no data is lost."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest.mock import patch

from sqlalchemy import select

from app.settings import Settings
from app.store.artifacts import ArtifactStore
from app.store.database import Database
from app.store.opening import open_store
from app.store.tables import Rating, Version
from tests.support import faults
from tests.support.busy_service import BusyService
from tests.support.object_store import ObjectStore

_MAX_KILL_DELAY_SECONDS = 2


def run_crash_test(
    model: str,
    kill_count: int,
    database_url: str | None = None,
    outage: AbstractContextManager[object] | None = None,
    small_disk: Path | None = None,
    s3: bool = False,
) -> Counter[str]:
    """Inject each fault, then kill `kill_count` processes. Return event counts by name.

    `outage` stops the database while it is entered. Raise AssertionError if data was lost.
    """
    counts = Counter[str]()
    with ExitStack() as stack:
        directory = stack.enter_context(TemporaryDirectory(dir=small_disk))
        store = stack.enter_context(_start_object_store()) if s3 else None
        settings = {"model": model, "data_dir": directory, "database_url": database_url}
        settings["versions_url"] = "s3://bucket/versions" if store else None
        database, artifacts = open_store(Settings.model_validate(settings))
        stack.enter_context(closing(database))
        service = BusyService(settings)
        with service.run():
            service.wait_for_new_version()
            if outage:
                faults.inject_database_outage(service, outage)
                service.wait_for_new_version()
                counts["outage of the database"] += 1
            # A file size limit on the service's processes would not affect a database server.
            if small_disk or database.engine.dialect.name == "sqlite":
                faults.inject_full_disk(service, small_disk)
                service.wait_for_new_version()
                counts["full disk"] += 1
            faults.corrupt_live_version(service, database, artifacts)
            counts["corrupt version"] += 1
            if store:  # last, since a stalled upload could complete late and undo the corruption
                faults.inject_object_store_outage(service, store)
                service.wait_for_new_version()
                counts["outage of the object store"] += 1
            counts += _kill_processes(service, kill_count)
        return counts + _verify_store(service, database, artifacts)


def _kill_processes(service: BusyService, kill_count: int) -> Counter[str]:
    rng = Random(0)
    counts = Counter[str]()
    for kill_index in range(kill_count):
        service.wait_for_activity()
        time.sleep(rng.uniform(0, _MAX_KILL_DELAY_SECONDS))
        name = ("API", "worker")[kill_index % 2]
        service.kill(name)
        service.start(name)
        counts[f"kills of the {name}"] += 1
    if kill_count:
        service.wait_for_activity()
        service.wait_for_new_version()
    return counts


def _verify_store(
    service: BusyService, database: Database, artifacts: ArtifactStore
) -> Counter[str]:
    with database.read() as session:
        stored_scores = session.execute(select(Rating.reply_id, Rating.score).where(Rating.stands))
        if lost_scores := service.acknowledged_scores.items() - set(map(tuple, stored_scores)):
            raise AssertionError(f"{len(lost_scores)} acknowledged ratings were lost")
        versions = session.scalars(select(Version)).all()
    retained_versions = [version for version in versions if version.state != "retired"]
    for version in retained_versions:
        for name in version.checksums:
            artifacts.read_file(version, name)
    if unknown_versions := set(service.served_versions) - {
        0,
        *(version.number for version in versions),
    }:
        raise AssertionError(f"versions {unknown_versions} were served, and are not in the store")
    if unexpected_statuses := service.error_counts.keys() - {None, 503}:
        raise AssertionError(f"requests were answered with {unexpected_statuses}")
    return Counter(
        {
            "ratings, all stored": len(service.acknowledged_scores),
            "versions, all intact": len(retained_versions),
        }
    )


@contextmanager
def _start_object_store() -> Iterator[ObjectStore]:
    with TemporaryDirectory() as directory:
        store = ObjectStore(Path(directory, "weed"))
        try:
            store.start()
            with patch.dict(os.environ, store.variables):
                yield store
        finally:
            store.kill()
