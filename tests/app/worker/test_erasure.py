"""Erasing a user, retention, and the pruning of versions."""

from datetime import timedelta

import pytest
from sqlalchemy import select, update

from app.store import erasure, search
from app.store.columns import get_current_time
from app.store.tables import Conversation, CounterDelta, Rater, Rating, Reply, Version

pytestmark = pytest.mark.slow


def get_version_states(bot):
    return {
        version["number"]: version["state"]
        for version in bot.list_admin("versions")
        if version["number"]
    }


def count_artifacts(bot):
    return len(list((bot.runner.settings.data_dir / "versions").iterdir()))


def train_versions(bot, *users):
    """Publish one version for each of `users`, from one rating."""
    for user in users:
        bot.add_rated_reply(user=user)
        assert bot.run_round()["outcome"] == "promoted"


def test_erase_user_deletes_rows_rebuilds_and_retires(start_bot, training, database_url):
    bot = start_bot(database_url=database_url)
    train_versions(bot, "ann", "bob", "ann")
    bot.post_admin("raters", user="bob", standing="trusted")
    bot.service.send_completion(user="bob")
    result = bot.post_admin("erasures", user="bob")
    assert (result["replies"], result["ratings"], result["versions"]) == (2, 1, [2, 3])
    with bot.database.read() as session:
        for table in (Conversation, Reply, Rating, Rater):
            assert "bob" not in set(session.scalars(select(table.user)))
        assert "bob" not in set(session.scalars(select(CounterDelta.rater)))
    assert bot.get_status("live_version") == 3
    assert bot.service.admin.get("/v1/admin/rebuild-cost").json() == {"learned_from": 3, "lost": 1}

    assert bot.run_worker_iteration()["version"] == 4
    assert training.calls[-1].initial_state.adapter is None
    assert get_version_states(bot) == {1: "kept", 2: "retired", 3: "retired", 4: "kept"}
    assert count_artifacts(bot) == 2
    assert bot.service.admin.post("/v1/admin/versions/3/promote").status_code == 409
    assert (
        bot.service.admin.post("/v1/chat", json={"message": "a", "version": 3}).status_code == 409
    )


def test_retire_versions_after_three_rejected_rebuilds(bot, training):
    train_versions(bot, "ann", "bob")
    training.gate_failure = "It drifted."
    bot.post_admin("erasures", user="bob")
    assert bot.track_live_version(3) == [2, 2, 1]
    assert (get_version_states(bot)[2], bot.get_status("new_ratings")) == ("retired", 1)


def test_publish_result_skips_after_concurrent_erasure(bot, training):
    bot.add_rated_reply(user="bob")
    training.during_training = lambda: bot.post_admin("erasures", user="bob")
    assert "A user was erased" in bot.run_round()["reason"]
    assert not get_version_states(bot)


def test_erase_user_taints_versions_after_conversation_deletion(start_bot, database_url):
    bot = start_bot(database_url=database_url)
    train_versions(bot, "ann", "bob")
    (conversation,) = bot.service.http.get("/v1/conversations?user=bob").json()["data"]
    bot.service.http.delete(f"/v1/conversations/{conversation['id']}?user=bob").raise_for_status()
    assert bot.post_admin("erasures", user="bob")["versions"] == [2]
    assert bot.post_admin("erasures", user="bob")["versions"] == []


def test_erase_user_includes_user_who_only_rated(bot):
    bot.service.send_rating(reply_id=bot.service.send_chat()["id"], user="bob", score=1)
    bot.run_round()
    assert bot.post_admin("erasures", user="bob")["versions"] == [1]
    assert bot.service.count_rows(Rating) == 0


def test_erase_user_taints_versions_after_expiry(bot):
    train_versions(bot, "bob")
    erasure.delete_expired_batch(bot.database, get_current_time(), keep_rated=False)
    assert bot.service.count_rows(Reply) == 0
    assert bot.post_admin("erasures", user="bob")["versions"] == [1]


def test_publish_result_skips_if_parent_is_tainted(bot, training):
    def taint_parent():
        with bot.database.write() as session:
            session.get_one(Version, 1).state = "tainted"

    train_versions(bot, "ann")
    bot.add_rated_reply()
    training.during_training = taint_parent
    assert "Version 1 is tainted" in bot.run_round()["reason"]
    assert get_version_states(bot) == {1: "tainted"}


def test_retire_versions_keeps_held_rebuild(start_bot):
    bot = start_bot(require_approval=True)
    bot.add_rated_reply(user="ann")
    bot.add_rated_reply(user="bob")
    bot.service.promote_version(bot.run_round()["version"])
    bot.post_admin("erasures", user="bob")
    bot.run_worker_iteration()
    assert (bot.get_status("live_version"), get_version_states(bot)[1]) == (0, "retired")
    assert "Version 2 awaits approval" in bot.get_status("learning")
    bot.service.promote_version(2)
    bot.service.promote_version(0)
    assert "awaits approval" not in bot.get_status("learning")


def test_erase_user_taints_nothing_without_training_data(bot):
    bot.service.send_chat(user="bob", learn=False)
    train_versions(bot, "ann")
    assert bot.post_admin("erasures", user="bob") == {
        "replies": 1,
        "ratings": 0,
        "versions": [],
        "round": None,
    }


def test_erase_user_purges_sqlite_files(bot):
    def contains_secret():
        files = bot.runner.settings.data_dir.glob("rapport.db*")
        return any(b"qxhunter2secret" in file.read_bytes() for file in files)

    bot.add_rated_reply(user="ann")
    bot.add_rated_reply(user="bob", message="my password is zqxhunter2secret")
    search.index_pending_ratings(bot.database, seconds=10)
    assert contains_secret()
    bot.post_admin("erasures", user="bob")
    assert not contains_secret()


@pytest.mark.parametrize("retain_rated", [True, False])
def test_expire_conversations_deletes_old_rows(start_bot, database_url, retain_rated):
    bot = start_bot(database_url=database_url, retention_days=30, retain_rated=retain_rated)
    service = bot.service
    chat_reply = service.send_chat()
    completion = service.send_completion()
    service.send_rating(conversation_id=chat_reply["conversation_id"], score=1)
    service.send_rating(reply_id=completion["id"], score=1)
    rated_ids = {bot.add_rated_reply(), chat_reply["id"], completion["id"]}
    service.send_chat()
    service.send_completion()
    with bot.database.write() as session:
        expired_at = get_current_time() - timedelta(days=31)
        session.execute(update(Reply).values(created_at=expired_at))
        session.execute(update(Conversation).values(updated_at=expired_at))
    recent_ids = {service.send_chat()["id"], service.send_completion()["id"]}
    bot.run_worker_iteration()
    with bot.database.read() as session:
        assert set(session.scalars(select(Reply.id))) == (
            recent_ids | rated_ids if retain_rated else recent_ids
        )


def test_retire_versions_keeps_required_versions(start_bot):
    bot = start_bot(kept_versions=1)
    train_versions(bot, "ann")
    with bot.database.write() as session:
        session.get_one(Version, 1).state = "pinned"
    train_versions(bot, "ann", "ann", "ann")
    assert get_version_states(bot) == {1: "pinned", 2: "retired", 3: "kept", 4: "kept"}
    assert bot.post_admin("rollback") == {"live_version": 3}
    bot.run_worker_iteration()
    assert (get_version_states(bot)[3], count_artifacts(bot)) == ("kept", 3)
    assert bot.service.admin.post("/v1/admin/rollback").status_code == 409
