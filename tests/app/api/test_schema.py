"""Schemathesis on every route."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.waiting import TIMEOUT_SECONDS

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)


@pytest.mark.slow
def test_routes_conform_to_openapi_schema(start_service, database_url, tmp_path):
    service = start_service(database_url=database_url, max_reply_tokens=2)
    service.send_rating(reply_id=service.send_chat()["id"], score=1, correction="Better.")
    service.add_version(1)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {service.services.admin_key}", "--seed=1"]
    # An import starts a process, which can take longer than the default 10 s on a busy machine.
    command += [f"--checks={','.join(CHECKS)}", f"--request-timeout={TIMEOUT_SECONDS}"]
    # Validation rejects a negative case before any query, so one database is enough for those.
    # PostgreSQL gets the random values, since it refuses more of them: NUL and 32-bit overflows.
    if database_url.startswith("sqlite"):
        command += ["--mode=all", "--phases=coverage"]
    else:
        command += ["--mode=positive", "--phases=coverage,fuzzing", "--max-examples=5"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
