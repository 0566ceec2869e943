"""Scratch databases on the server that TEST_POSTGRESQL_URL names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

import psycopg
import pytest
from sqlalchemy import URL, make_url


@contextmanager
def create_scratch_database(template_url: str | None = None) -> Iterator[str]:
    """Yield the URL of a new database: a copy of `template_url` if that is given, else empty."""
    template = make_url(template_url).database if template_url else "template0"
    name = f"rapport_test_{uuid4().hex}"
    with _connect_to_server() as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} ENCODING 'UTF8'")
        try:
            yield _get_server_url().set(database=name).render_as_string(hide_password=False)
        finally:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def simulate_outage(url: str) -> Iterator[None]:
    """Drop a scratch database's connections, and refuse new ones until the block ends."""
    name = make_url(url).database
    with _connect_to_server() as connection:
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        connection.execute(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = %s",
            [name],
        )
        yield
        connection.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")


def _get_server_url() -> URL:
    server = os.environ.get("TEST_POSTGRESQL_URL")
    if not server:
        pytest.skip("set TEST_POSTGRESQL_URL to a PostgreSQL server where tests may make databases")
    return make_url(server).set(drivername="postgresql")


def _connect_to_server() -> psycopg.Connection:
    return psycopg.connect(_get_server_url().render_as_string(hide_password=False), autocommit=True)
