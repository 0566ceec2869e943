"""Injects faults and kills into a busy service, and checks that no acknowledged write is lost.

python -m benchmarks.crashes MODEL [--kills 50] [--small-disk DIRECTORY] [--s3]
    [--database-url URL --stop-database COMMAND --start-database COMMAND]
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer

from tests.support.crashes import run_crash_test


@contextmanager
def _stop_database(stop_command: str, start_command: str) -> Iterator[None]:
    subprocess.run(stop_command, shell=True, check=True)
    try:
        yield
    finally:
        subprocess.run(start_command, shell=True, check=True)


def main(
    model: str,
    kills: int = 50,
    database_url: str | None = None,
    stop_database: str = "",
    start_database: str = "",
    small_disk: Path | None = None,
    s3: bool = False,
) -> None:
    """The database at `--database-url` must be empty, and on `--small-disk` if that is given."""
    if bool(stop_database) != bool(start_database):
        raise typer.BadParameter("give both --stop-database and --start-database, or neither")
    outage = _stop_database(stop_database, start_database) if stop_database else None
    for name, count in run_crash_test(model, kills, database_url, outage, small_disk, s3).items():
        print(count, name)


if __name__ == "__main__":
    typer.run(main)
