"""`rapport knowledge`, and the knowledge base in backups and exports."""

from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.knowledge.index import KnowledgeIndex
from app.settings import Settings
from app.store import knowledge_answers
from app.store.database import Database
from app.store.tables import KnowledgeItem


def run_command(*arguments, exit_code=0, **variables):
    variables = {"RAPPORT_DATA_DIR": "data", "RAPPORT_REWARD_ENCODER": "none"} | variables
    result = CliRunner().invoke(cli, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def dump_knowledge(database):
    knowledge = KnowledgeIndex(database, Settings(reward_encoder="none")).refresh()
    index = knowledge.search_index
    return {(index.get_item(key), knowledge.get_citation(key)) for key in index.item_ids}


@pytest.fixture(autouse=True)
def docs_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs/shop").mkdir(parents=True)
    Path("docs/faq.csv").write_text("question,answer\nWhen do you open?,At nine.\n")
    Path("docs/shop/parking.txt").write_text("The car park is behind the shop.")
    Path("docs/logo.png").write_bytes(b"x")
    Path("docs/.draft.md").write_text("Secret.")


def test_add_knowledge_continues_after_bad_file():
    Path("docs/bad.pdf").write_bytes(b"not a PDF")
    output = run_command("knowledge", "add", "docs", "missing.md", exit_code=1)
    assert "Added docs/faq.csv: 1 answer.\nAdded docs/shop/parking.txt: 1 passage.\n" in output
    assert "bad.pdf was not added. " in output
    assert "missing.md was not added. It can't be read (No such file" in output
    assert "because of their format: 1" in output
    assert "now declines" in output
    assert "draft" not in output


def test_add_knowledge_again(tmp_path):
    run_command("knowledge", "add", str(tmp_path / "docs"))
    output = run_command("knowledge", "add", str(tmp_path / "docs/faq.csv"))
    assert output == "Unchanged docs/faq.csv: 1 answer.\n"
    Path("docs/shop/parking.txt").unlink()
    assert "docs/shop/parking.txt is stored, but" in run_command("knowledge", "add", "docs")


def test_add_knowledge_refuses_other_file_with_stored_name(tmp_path):
    other_path = tmp_path / "docs/shop/faq.csv"
    other_path.write_text("question,answer\nWhere are you?,On Main Street.\n")
    run_command("knowledge", "add", str(tmp_path / "docs/faq.csv"))
    assert "from another file" in run_command("knowledge", "add", str(other_path), exit_code=1)
    assert "At nine." in run_command("knowledge", "search", "When do you open?")
    Path("docs/faq.csv").unlink()
    assert "Updated faq.csv" in run_command("knowledge", "add", str(other_path))


def test_add_knowledge_with_columns():
    Path("de.csv").write_text("Thema;Lösung\nWann?;Um neun.\n")
    assert "--column" in run_command("knowledge", "add", "de.csv", exit_code=1)
    columns = "--column", "prompt=Thema", "--column", "response=Lösung"
    assert "Added de.csv: 1 answer." in run_command("knowledge", "add", "de.csv", *columns)


@pytest.mark.parametrize("header", ["Frage,Antwort", "问题,答案", "Question,Réponse"])
def test_add_knowledge_recognizes_translated_header(header):
    Path("sheet.csv").write_text(f"{header}\nWann?,Um neun.\n")
    assert "Added sheet.csv: 1 answer." in run_command("knowledge", "add", "sheet.csv")


def test_search_knowledge_out_of_scope_question():
    run_command("knowledge", "add", "docs")
    with closing(Database(Path("data/rapport.db"))) as database, database.write() as session:
        session.add(KnowledgeItem(kind="out_of_scope", text="", questions=["Do you sell cars?"]))
    assert "marked as out of scope" in run_command("knowledge", "search", "Do you sell cars?")
    assert "out_of_scope" in run_command("knowledge", "search", "When do you open today?")


def test_search_and_remove_knowledge():
    run_command("knowledge", "add", "docs")
    output = run_command("knowledge", "search", "When do you open?")
    assert "1.00   answer  docs/faq.csv  At nine." in output
    assert "docs/shop/parking.txt" in run_command("knowledge", "search", "Where is the car park?")
    assert run_command("knowledge", "remove", "faq.csv") == "Removed docs/faq.csv.\n"
    assert "No document is named" in run_command("knowledge", "remove", "doc", exit_code=1)
    assert "1 passage" in run_command("knowledge", "list")
    run_command("knowledge", "remove", "docs/")
    assert "no documents" in run_command("knowledge", "list")
    assert "Nothing is selected" in run_command("knowledge", "search", "When do you open?")


@pytest.mark.slow
@pytest.mark.parametrize("commands", [("backup", "restore"), ("export", "import")])
def test_knowledge_round_trip(database, database_url, commands):
    run_command("knowledge", "add", "docs")
    with closing(Database(Path("data/rapport.db"))) as source:
        with source.write() as session:
            knowledge_answers.add_answer(session, ["Who?"], "Ann.")
        expected = dump_knowledge(source)
    target = {"RAPPORT_DATA_DIR": "target", "RAPPORT_DATABASE_URL": database_url}
    run_command(commands[0], "file")
    if "import" in commands:
        run_command("import", "file", "--dry-run", **target)
        assert not dump_knowledge(database)
    run_command(commands[1], "file", **target)
    assert dump_knowledge(database) == expected
    assert len(expected) == 3
    if "import" in commands:
        assert "Nothing was new" in run_command("import", "file", **target)
        run_command("import", "file", "--undo", **target)
        assert not dump_knowledge(database)
