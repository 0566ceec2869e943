"""`rapport backup` and `restore`."""

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from app.cli.main import cli
from app.store.artifacts import ADAPTER_FILE
from app.store.tables import (
    Conversation,
    ConversationStart,
    Rating,
    RatingFact,
    Reply,
    Round,
    Version,
)
from tests.support.postgresql import create_scratch_database
from tests.support.tiny_model import save_model


def run_command(data_dir, *arguments, url="", exit_code=0):
    variables = {"RAPPORT_DATA_DIR": str(data_dir), "RAPPORT_DATABASE_URL": url}
    result = CliRunner().invoke(
        cli, list(map(str, arguments)), env=variables, catch_exceptions=False
    )
    assert result.exit_code == exit_code, result.output
    return result.output


def dump_rows(database):
    tables = Conversation, Reply, Rating, Round, Version, ConversationStart
    with database.read() as session:
        results = [
            session.execute(select(table.__table__).order_by(*table.__table__.primary_key))
            for table in tables
        ]
        return [result.all() for result in results], set(
            session.scalars(select(RatingFact.rating_id))
        )


@pytest.mark.parametrize("onto_postgresql", [False, True])
@pytest.mark.slow
def test_restore_reproduces_rows_and_replies(start_bot, database_url, tmp_path, onto_postgresql):
    bot = start_bot(database_url=database_url)
    file = tmp_path / "all.zip"
    reply_id = bot.add_rated_reply(correction="Better.")
    bot.service.send_rating(reply_id=reply_id, user="ann", score=-1, comment="é\U0001f600")
    bot.run_round()
    run_command(tmp_path / "data", "backup", file, url=database_url)
    assert file.stat().st_mode & 0o077 == 0

    def assert_restores(url):
        run_command(tmp_path / "copy", "restore", file, url=url)
        copy = start_bot(data_dir=tmp_path / "copy", database_url=url or None)
        assert dump_rows(copy.database) == dump_rows(bot.database)
        assert copy.get_status("replies", "ratings", "live_version") == (1, 1, 1)
        assert copy.service.services.admin_key == bot.service.services.admin_key
        replies = [
            instance.service.get_logged_reply(instance.service.send_chat(seed=1)["id"])
            for instance in (bot, copy)
        ]
        assert replies[0].policy_logprobs == replies[1].policy_logprobs
        copy.add_rated_reply()
        assert copy.run_round()["version"] == 2
        assert "already contains data" in run_command(
            tmp_path / "copy", "restore", file, url=url, exit_code=1
        )

    if onto_postgresql:
        with create_scratch_database() as url:
            assert_restores(url)
    else:
        assert_restores("")


@pytest.mark.slow
def test_backup_and_restore_report_damaged_files(start_bot, tmp_path):
    bot = start_bot()
    bot.add_rated_reply()
    bot.run_round()
    data_dir = bot.runner.settings.data_dir
    file = tmp_path / "all.zip"
    (data_dir / "versions" / bot.get_version(1).artifact / ADAPTER_FILE).write_text("x")
    assert "version 1 fails its checksum" in run_command(data_dir, "backup", file, exit_code=1)
    run_command(tmp_path / "restored", "restore", file)
    assert start_bot(data_dir=tmp_path / "restored").run_round()["outcome"] == "promoted"
    assert "exists" in run_command(data_dir, "backup", file, exit_code=1)
    file.write_bytes(file.read_bytes()[:-100])
    assert "not a valid backup" in run_command(tmp_path / "copy", "restore", file, exit_code=1)


@pytest.mark.slow
def test_restore_onto_another_model_marks_ratings_pending(start_bot, database_url, tmp_path):
    bot = start_bot()
    file = tmp_path / "all.zip"
    bot.add_rated_reply()
    bot.add_rated_reply(user="bob")
    bot.run_round()
    bot.post_admin("erasures", user="bob")
    run_command(tmp_path / "data", "backup", file)
    model = str(save_model(tmp_path / "model", seed=1))
    other = start_bot(data_dir=tmp_path / "other", model=model, database_url=database_url)
    run_command(tmp_path / "other", "restore", file, url=database_url)
    assert other.get_status("live_version", "new_ratings") == (0, 1)
    assert other.service.send_rating(reply_id=other.service.send_chat()["id"], score=1)["id"] == 3
