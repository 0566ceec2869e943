"""An adapter that learned an unreviewed correction is withdrawn when a second user appears."""

import pytest
from sqlalchemy import update

from app.store.artifacts import DamagedArtifactError
from app.store.tables import Reply
from tests.support.corrections import record_learned_correction

pytestmark = pytest.mark.slow

QUESTION = "What is my number?"
CORRECTION = "Your number is 555-0142."


@pytest.fixture
def bot(start_bot, database_url):
    return start_bot(database_url=database_url)


def learn_unreviewed_correction(bot):
    """Version 1 learns a score, 2 the correction, and 3 a score. Return the correction's id."""
    for correction in (None, CORRECTION, None):
        message = QUESTION if correction else "hello"
        bot.add_rated_reply(user="ann", correction=correction, message=message)
        bot.run_round()
    assert bot.get_status("live_version") == 3
    correction_id = bot.list_admin("corrections")[0]["id"]
    record_learned_correction(bot.database, 2, correction_id, "unreviewed")
    return correction_id


def get_served_version(service, user):
    return service.get_logged_reply(service.send_chat(user=user)["id"]).version


def delete_conversations(bot, user):
    for conversation in bot.service.admin.get(f"/v1/conversations?user={user}").json()["data"]:
        url = f"/v1/conversations/{conversation['id']}?user={user}"
        bot.service.admin.delete(url).raise_for_status()


def test_admit_user_revokes_at_once_on_every_replica(bot, start_service, database_url, training):
    learn_unreviewed_correction(bot)
    delete_conversations(bot, "ann")
    replicas = [start_service(database_url=database_url) for _ in range(2)]
    for replica in replicas:
        # Stops the polling, so that only a request can trigger the swap.
        replica.services.version_manager.close()
        assert get_served_version(replica, "ann") == 3
    assert [get_served_version(replica, "bob") for replica in replicas] == [1, 1]
    assert "unreviewed correction" in bot.get_status("last_change")["reason"]


def test_withdraw_unreviewed_keeps_versions_promotable(bot):
    learn_unreviewed_correction(bot)
    assert get_served_version(bot.service, "bob") == 1
    bot.run_worker_iteration()
    bot.post_admin("rollback")
    assert get_served_version(bot.service, "bob") == 0
    bot.service.promote_version(3)
    assert get_served_version(bot.service, "bob") == 3


def test_admit_user_serves_the_anchor_if_the_replacement_fails_to_load(bot, monkeypatch):
    learn_unreviewed_correction(bot)

    def fail_read(*arguments):
        raise DamagedArtifactError("The object store is unreachable")

    monkeypatch.setattr("app.store.artifacts.ArtifactStore.read_file", fail_read)
    assert get_served_version(bot.service, "bob") == 0


@pytest.mark.parametrize("review", ["approve", "trust"])
def test_admit_user_keeps_a_correction_reviewed_after_training(bot, review):
    correction_id = learn_unreviewed_correction(bot)
    if review == "approve":
        bot.post_admin(f"corrections/{correction_id}/approve")
    else:
        bot.post_admin("raters", user="ann", standing="trusted")
    assert get_served_version(bot.service, "bob") == 3


def test_find_leaking_replies_excludes_a_repetition_until_approval(bot, training):
    correction_id = learn_unreviewed_correction(bot)
    repetition_id = bot.add_rated_reply(user="ann")
    with bot.database.write() as session:
        repetition = update(Reply).where(Reply.id == repetition_id)
        session.execute(repetition.values(text=f"Sure! {CORRECTION.lower()}"))
    bot.service.send_chat(user="bob")
    bot.run_round()
    assert len(training.dataset.rated) == 3
    bot.post_admin(f"corrections/{correction_id}/approve")
    bot.add_rated_reply(user="ann")
    bot.run_round()
    assert len(training.dataset.rated) == 5


def test_find_leaking_replies_excludes_all_if_the_correction_is_deleted(bot, training):
    bot.add_rated_reply(user="ann", correction=CORRECTION, message=QUESTION)
    bot.run_round()
    record_learned_correction(bot.database, 1, bot.list_admin("corrections")[0]["id"], "unreviewed")
    delete_conversations(bot, "ann")
    bot.add_rated_reply(user="ann")
    bot.add_rated_reply(user="bob")
    bot.run_round()
    assert [row.rater for row in training.dataset.rated] == ["bob"]
