import pytest

from app.errors import StartupError

SHEET = "question,answer\nHow do I get a refund?,Within 45 days.\nWhen do you open?,At ten.\n"
DIALOGUE = (
    '{"messages": [{"role": "user", "content": "When do you open?"},'
    ' {"role": "assistant", "content": "At ten."}]}\n'
)
PROSE = "# Shop\n\n## Hours\n\nWe open at ten.\n\n## Returns\n\nSend it back. We pay.\n"


@pytest.fixture
def sheet_path(tmp_path):
    (path := tmp_path / "faq.csv").write_text(SHEET)
    return path


@pytest.mark.parametrize(
    ("name", "content", "expected_reply", "expected_name"),
    [
        ("faq.csv", SHEET, "At ten.", "When do you open?"),
        ("faq.jsonl", DIALOGUE, "At ten.", "When do you open?"),
        ("help.md", PROSE, "We open at ten.", "Hours"),
        ("help.txt", PROSE, "We open at ten.", "Hours"),
    ],
)
def test_chat_answers_from_passages_file(
    tmp_path, start_service, name, content, expected_reply, expected_name
):
    (path := tmp_path / name).write_text(content)
    service = start_service(model="none", passages_file=path)
    response = service.send_chat("When do you open?", temperature=0)
    assert (response["reply"], response["passages"]) == (expected_reply, [expected_name])


def test_chat_reloads_passages_and_keeps_last_valid_file(sheet_path, start_service):
    service = start_service(passages_file=sheet_path)
    sheet_path.write_text(f"{SHEET}Are bikes hired?,Yes.\n")
    assert service.send_completion("Are bikes hired?")["passages"] == ["Are bikes hired?"]
    sheet_path.write_text("nothing,useful\n1,2\n")
    assert service.send_completion("Are bikes hired?")["passages"] == ["Are bikes hired?"]
    assert "faq.csv" in service.get_status()["problem"]


def test_startup_removes_document_of_unset_passages_file(sheet_path, start_service):
    assert start_service(passages_file=sheet_path).send_chat("Any zebras?")["source"] == "fallback"
    assert start_service().send_chat("When do you open?")["source"] == "generated"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gone.csv", None, "No such file"),
        ("empty.md", b"# Title\n", "contains no text"),
        ("latin.md", b"caf\xe9", "not UTF-8"),
        ("odd.csv", b"nothing,useful\n1,2\n", "odd.csv"),
    ],
)
def test_startup_rejects_invalid_passages_file(tmp_path, start_service, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(StartupError, match=cause) as raised:
        start_service(passages_file=tmp_path / name)
    assert " --" not in str(raised.value)  # `rapport serve` has none of the import options
