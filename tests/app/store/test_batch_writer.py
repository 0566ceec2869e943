"""Bulk writes in short transactions."""

from contextlib import closing
from types import SimpleNamespace

from sqlalchemy import text

from app.store import batch_writer
from app.store.database import Database


def test_begin_batch_pauses_once_another_connection_has_written(tmp_path, monkeypatch):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: 0.0, sleep=pauses.append)
    monkeypatch.setattr(batch_writer, "time", clock)
    path = tmp_path / "rapport.db"
    with closing(Database(path)) as database, closing(Database(path)) as other_database:
        writer = batch_writer.BatchWriter(database)
        for index, target in enumerate([None, None, other_database, None]):
            if target:
                with target.write() as session:
                    session.execute(text("CREATE TABLE other (a)"))
            with writer.begin_batch() as session:
                session.execute(text(f"CREATE TABLE batch_{index} (a)"))
    assert [pause > 0 for pause in pauses] == [False, False, False, True]
