"""Short runs of the crash test. An S3 outage is tested in `test_object_store.py`."""

import sys

import pytest

from tests.support.crashes import run_crash_test
from tests.support.postgresql import create_scratch_database, simulate_outage

pytestmark = pytest.mark.slow


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_run_crash_test_sqlite_survives_full_disk_corruption_and_kills(tiny_model):
    counts = run_crash_test(str(tiny_model), 2)
    assert counts["full disk"] == counts["kills of the worker"] == 1


def test_run_crash_test_postgresql_survives_outage_and_corruption(tiny_model):
    """The corruption also kills both processes under load."""
    with create_scratch_database() as url:
        counts = run_crash_test(str(tiny_model), 0, url, simulate_outage(url))
    assert counts["outage of the database"] == 1
