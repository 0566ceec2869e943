"""Blocking with a rebuild, and refusing a learned correction, give an erasure's guarantee."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import update
from typer.testing import CliRunner

from app.cli.main import cli
from app.store import rounds
from app.store.columns import get_current_time
from app.store.tables import Version
from app.worker.loop import Worker
from tests.support.corrections import record_learned_correction
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

CORRECTION = "Your number is 555-0142."


@pytest.fixture
def bot(start_bot, database_url):
    return start_bot(database_url=database_url)


def get_states(bot):
    return {row["number"]: row["state"] for row in bot.list_admin("versions") if row["number"]}


def train_versions(bot):
    """Version 1 learns from ann, 2 bob's approved correction, and 3 from ann. Return its id."""
    bot.add_rated_reply(user="ann")
    bot.run_round()
    bot.add_rated_reply(-1, "bob", CORRECTION, message="What is my number?")
    (correction,) = bot.list_admin("corrections")
    bot.post_admin(f"corrections/{correction['id']}/approve")
    bot.run_round()
    record_learned_correction(bot.database, 2, correction["id"], "reviewed")
    bot.add_rated_reply(user="ann")
    assert bot.run_round()["version"] == 3
    return correction["id"]


def request_unlearning(bot, action, correction_id):
    if action == "block":
        return bot.post_admin("raters", user="bob", standing="blocked", rebuild=True)
    if action == "erase":
        return bot.post_admin("erasures", user="bob")
    return bot.post_admin(f"corrections/{correction_id}/refuse")


def run_cli(bot, *arguments):
    data_directory = bot.service.services.settings.data_dir
    variables = {"RAPPORT_URL": bot.service.url, "RAPPORT_DATA_DIR": str(data_directory)}
    return CliRunner().invoke(cli, list(map(str, arguments)), None, variables, False)


@pytest.mark.parametrize("action", ["block", "refuse"])
def test_taint_versions_retries_a_rejected_rebuild(bot, training, action):
    result = request_unlearning(bot, action, train_versions(bot))
    assert (result["versions"], result["round"]["trigger"]) == ([2, 3], "rebuild")
    training.gate_failure = "It drifted."
    bot.run_worker_iteration()
    training.gate_failure = None
    assert bot.run_worker_iteration()["version"] == 4
    assert bot.get_version(4).parent == 0
    assert get_states(bot) == {1: "kept", 2: "retired", 3: "retired", 4: "kept"}


@pytest.mark.parametrize(("action", "cause"), [("block", "blocked"), ("refuse", "refused")])
def test_retire_tainted_after_three_rejected_rebuilds(bot, training, action, cause):
    request_unlearning(bot, action, train_versions(bot))
    training.gate_failure = "It drifted."
    assert bot.track_live_version(3) == [3, 3, 1]
    assert cause in bot.get_status("last_change")["reason"]


def test_rebuild_if_tainted_converts_a_requested_round(bot, training):
    request_unlearning(bot, "block", train_versions(bot))
    training.gate_failure = "It drifted."
    training.during_training = lambda: bot.post_admin("rounds")
    bot.run_worker_iteration()
    training.gate_failure = None
    training.during_training = lambda: None
    assert bot.run_worker_iteration()["trigger"] == "rebuild"
    assert (bot.get_status("live_version"), bot.get_version(4).parent) == (4, 0)


def test_refuse_correction_reaches_an_earlier_revision(bot):
    train_versions(bot)
    (approved_correction,) = bot.list_admin("corrections?review=approved")
    (rating,) = bot.list_admin("ratings?user=bob")
    revision = bot.service.send_rating(
        reply_id=rating["reply_id"], user="bob", score=0, correction=CORRECTION
    )
    assert revision["id"] != approved_correction["id"]
    assert bot.post_admin(f"corrections/{revision['id']}/refuse")["versions"] == [2, 3]


def test_refuse_correction_spares_versions_that_learned_only_the_score(bot):
    bot.service.send_chat(user="ann")
    rating_id = bot.service.send_rating(
        reply_id=bot.service.send_chat(user="bob")["id"],
        user="bob",
        score=-1,
        correction=CORRECTION,
    )["id"]
    bot.run_round()
    refusal = bot.post_admin(f"corrections/{rating_id}/refuse")
    assert (bot.get_version(1).rating_ids, refusal["versions"]) == ([rating_id], [])
    assert refusal["round"] is None


@pytest.mark.parametrize("clock_offset_hours", [-1, 1])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_erase_user_ignores_the_clock(bot, clock_offset_hours, is_deleted):
    train_versions(bot)
    with bot.database.write() as session:
        shifted_time = get_current_time() + timedelta(hours=clock_offset_hours)
        session.execute(update(Version).values(created_at=shifted_time))
    if is_deleted:
        (conversation,) = bot.service.admin.get("/v1/conversations?user=bob").json()["data"]
        url = f"/v1/conversations/{conversation['id']}?user=bob"
        bot.service.admin.delete(url).raise_for_status()
    assert bot.post_admin("erasures", user="bob")["versions"] == [2, 3]


def test_can_retry_rebuild_ignores_the_clock(bot, training, monkeypatch):
    request_unlearning(bot, "erase", train_versions(bot))
    monkeypatch.setattr(
        "app.store.rounds.get_current_time", lambda: get_current_time() - timedelta(hours=1)
    )
    training.gate_failure = "It drifted."
    assert bot.track_live_version(3) == [3, 3, 1]


def test_restore_keeps_reply_numbers_above_every_version(start_bot, database_url, tmp_path):
    source = start_bot()
    backup = tmp_path / "all.zip"
    source.add_rated_reply(user="ann")
    conversation_id = source.service.send_chat(user="bob")["conversation_id"]
    source.run_round()
    source.service.admin.delete(f"/v1/conversations/{conversation_id}?user=bob").raise_for_status()
    assert run_cli(source, "backup", backup).exit_code == 0
    variables = {"RAPPORT_DATA_DIR": str(tmp_path / "copy"), "RAPPORT_DATABASE_URL": database_url}
    assert CliRunner().invoke(cli, ["restore", str(backup)], None, variables).exit_code == 0
    restored = start_bot(data_dir=tmp_path / "copy", database_url=database_url)
    restored.service.send_chat(user="cat")
    assert restored.post_admin("erasures", user="cat")["versions"] == []
    assert restored.post_admin("erasures", user="bob")["versions"] == [1]


@pytest.mark.parametrize(
    ("action", "gate_failure", "exit_code"),
    [("block", None, 0), *((action, "It drifted.", 1) for action in ("block", "erase", "refuse"))],
)
def test_follow_unlearning_exit_code(start_bot, training, action, gate_failure, exit_code):
    bot = start_bot()
    correction_id = train_versions(bot)
    arguments = {"block": ["bob", "--rebuild"], "erase": ["bob"], "refuse": [correction_id]}
    training.gate_failure = gate_failure

    def find_queued_round():
        with bot.database.read() as session:
            return rounds.find_unfinished_round(session)

    with ThreadPoolExecutor(1) as pool:
        command = pool.submit(run_cli, bot, action, *arguments[action])
        wait_until(find_queued_round, "the rebuild")
        Worker(bot.runner).run_iteration()
    result = command.result()
    assert result.exit_code == exit_code, result.output
    assert "2, 3" in result.output
    assert ("did not go live" in result.output) == bool(exit_code)


@pytest.mark.parametrize("learn", [True, False])
def test_approve_reports_whether_the_correction_is_trainable(bot, learn):
    bot.add_rated_reply(-1, correction=CORRECTION, learn=learn)
    (correction,) = bot.list_admin("corrections")
    assert correction["trainable"] == learn
    assert ("excluded from learning" in run_cli(bot, "approve", correction["id"]).output) != learn
