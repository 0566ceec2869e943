"""`DataIOError` keeps its advice on command-line options apart from its message."""

import pytest

from app.data_io.errors import DataIOError
from app.data_io.importer import ImportOptions, ImportSummary, read_file


@pytest.mark.parametrize(
    ("content", "option"),
    [
        ("Kysymys,Vastaus\nWer?,Ich\n", "--column prompt="),
        ("prompt,reply,score,rating\nq,a,1,5\n", '--column "score=score"'),
        ("prompt,reply,Wert\nq,a,5\n", '--column "score=Wert"'),
        ("prompt,reply,score\nq,a,3\n", "--scale=1:5"),
        ("prompt,reply,score (1=best)\nq,a,3\n", "--scale=WORST:BEST"),
        ("prompt,reply,thumb,date\nq,a,up,01/02/2026\n", "--day-first"),
        ("prompt,reply\nq,\n", "--skip-bad-rows"),
    ],
)
def test_read_file_separates_option_advice(write_file, content, option):
    path = write_file(content)
    with pytest.raises(DataIOError) as raised:
        read_file(None, path, ImportOptions(), lambda record: None, ImportSummary())
    error = raised.value
    assert option in error.option_advice
    assert error.message.startswith(str(path))
    assert "--" not in error.message.removeprefix(str(path))
    assert str(error) == f"{error.message} {error.option_advice}"
