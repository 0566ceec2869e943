"""A short run of `benchmarks.overload`."""

import sys

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_serve_sheds_flood_and_rejects_oversized_bodies_in_bounded_memory(tiny_model):
    # Imported here, since the memory limit needs Linux.
    from tests.support.overload import send_flood, send_oversized_bodies
    from tests.support.scratch_service import start_scratch_service

    with start_scratch_service(str(tiny_model), "--no-worker", slots=4, queue_size=20) as service:
        statuses = [status for status, _ in send_oversized_bodies(service).values()]
        small_flood = send_flood(service, 24, large=False, max_tokens=64)
        large_flood = send_flood(service, 24, large=True, max_tokens=64)
        assert service.admin.status()["ratings"] == 2
    assert statuses == [413, 413, 400, 400]
    assert small_flood.statuses.keys() == large_flood.statuses.keys() == {200, 429}
    assert large_flood.peak_mb - small_flood.peak_mb < 240  # half of what was sent
