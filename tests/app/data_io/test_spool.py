"""Sorting and counting in a temporary file."""

from app.data_io import spool


def test_increment_count_continues_past_the_memory_limit(monkeypatch):
    monkeypatch.setattr(spool, "_MAX_COUNTS_IN_MEMORY", 1)
    with spool.Spool() as values:
        assert [values.increment_count(0, key) for key in "abcbab"] == [1, 1, 1, 2, 2, 3]
        assert values.increment_count(1, "a") == 1


def test_iter_values_sorts_buffered_and_written_values(monkeypatch):
    monkeypatch.setattr(spool, "_MAX_BUFFERED_BYTES", 40)
    with spool.Spool() as values:
        for index, key in enumerate("babab"):
            values.add_value("letters", f"{key}{index}", key)
        assert list(values.iter_values("letters")) == ["a1", "a3", "b0", "b2", "b4"]
