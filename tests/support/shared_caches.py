"""Shares between tests what a production process computes once, and each test would recompute."""

from functools import cache

import pytest
from sqlalchemy import Engine, event
from typer.main import get_command


class _CompiledStatementCache(dict):
    """A `compiled_cache` for all engines. SQLAlchemy's keys start with the engine's dialect."""

    def get(self, key, default=None):
        dialect, *statement_key = key
        return super().get((dialect.name, *statement_key), default)

    def __setitem__(self, key, compiled_statement):
        dialect, *statement_key = key
        super().__setitem__((dialect.name, *statement_key), compiled_statement)


def install_shared_caches() -> None:
    """Compile each SQL statement once per dialect, and build each Typer command tree once."""
    statement_cache = _CompiledStatementCache()

    @event.listens_for(Engine, "engine_connect")
    def set_statement_cache(connection):
        connection.execution_options(compiled_cache=statement_cache)

    pytest.MonkeyPatch().setattr("typer.testing._get_command", cache(get_command))
