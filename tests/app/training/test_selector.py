"""The selector in rounds and versions, with lexical search and the real training."""

import json
from contextlib import closing
from dataclasses import asdict
from datetime import timedelta

import pytest
from sqlalchemy import delete, update

from app.data_io.errors import DataIOError
from app.data_io.model_export import export_version
from app.store import knowledge_answers, ratings, rewards
from app.store.artifacts import ADAPTER_FILE, SELECTOR_FILE
from app.store.backup import create_backup, restore_backup
from app.store.columns import get_current_time
from app.store.opening import open_store
from app.store.selector_data import TrainingRows
from app.store.selector_files import read_training_rows
from app.store.tables import Conversation, KnowledgeItem, Rating, Reply
from app.store.version_parts import SELECTOR
from app.training.selector import load_selector_inputs
from app.worker.canary import _compare_versions
from app.worker.maintenance import retire_expired_selectors
from app.worker.screening import Screener
from model.config import DEFAULT_SELECTOR_CONFIG
from model.evaluation.cases import check_cases
from model.evaluation.checks import Check
from model.evaluation.gate_case import GateCase
from model.evaluation.selector import SelectorEvaluation
from model.policies.selector.types import Decision, LoggedCandidate
from model.training.online.selector import run_selector_round
from tests.support.log import add_reply
from tests.support.selector import ANSWERS

# The untrained selector gives the answer on lost cards, but this is about a card's delivery.
QUESTION = "my bank card is lost in the post"
WRONG_ANSWER = "Freeze it in the app."
RIGHT_ANSWER = "It takes five days."
RATERS = ["ann", "bob", *(f"user-{index}" for index in range(46))]


def add_answers(bot):
    with bot.database.write() as session:
        for item in ANSWERS:
            knowledge_answers.add_answer(session, list(item.questions), item.text)
    return bot


def add_crowd_ratings(bot, users=RATERS):
    """Log one of two answers to `QUESTION` for each of `users`, as exploration would. Rate it."""
    with bot.database.write() as session:
        item_ids = {item.text: item.id for item in session.query(KnowledgeItem)}
        for index, user in enumerate(users):
            text, score = (WRONG_ANSWER, -1) if index % 2 else (RIGHT_ANSWER, 1)
            candidate = LoggedCandidate(item_ids[text], "answer", {}, 0.5)
            decision = Decision(f"{QUESTION} {index // 2}", (candidate,), 0.0, 0)
            reply = add_reply(session, user, source="answer", decision=decision.to_json())
            target = ratings.RatingTarget(user, True, reply_id=reply.id)
            ratings.upsert_rating(session, target, ratings.RatingValue(score))


def add_approved_question(bot, user):
    return bot.add_rated_reply(1, user, message="What are the opening hours", temperature=0)


def get_reply_text(bot):
    return bot.service.send_chat(QUESTION, learn=False)["reply"]


def get_training_rows(bot, number):
    return read_training_rows(bot.runner.artifacts, bot.get_version(number), SELECTOR)


def get_rating_ids(bot, user):
    with bot.database.read() as session:
        return {rating.id for rating in session.query(Rating).where(Rating.user == user)}


def load_inputs(bot):
    with bot.database.read() as session:
        return load_selector_inputs(session, TrainingRows())


def train_selector_version(bot):
    add_crowd_ratings(bot)
    finished_round = bot.run_round()
    assert finished_round["outcome"] == "promoted", finished_round["reason"]
    assert bot.get_status("live_version") == finished_round["version"]
    return bot.get_version(finished_round["version"])


@pytest.fixture
def start_faq_bot(start_bot):
    def start_faq_bot(**overrides):
        defaults = {"model": "none", "knowledge_only": True, "round_interval_seconds": 0}
        return add_answers(start_bot(**defaults | overrides))

    return start_faq_bot


@pytest.fixture
def faq_bot(start_faq_bot):
    return start_faq_bot()


@pytest.fixture
def mixed_bot(start_faq_bot, tiny_model):
    """Generates a reply where no approved answer fits, as for the default message."""
    return start_faq_bot(model=str(tiny_model), knowledge_only=False)


@pytest.fixture
def reject_selector(monkeypatch):
    def run_rejected_round(*arguments):
        evaluation = SelectorEvaluation(Check("selector_accuracy", False, "It is worse."))
        return run_selector_round(*arguments)._replace(evaluation=evaluation)

    target = "app.training.selector.run_selector_round"
    return lambda: monkeypatch.setattr(target, run_rejected_round)


def test_run_round_publishes_selector_that_rolls_back(start_faq_bot, database_url):
    bot = start_faq_bot(database_url=database_url)
    assert get_reply_text(bot) == WRONG_ANSWER
    version = train_selector_version(bot)
    assert get_reply_text(bot) == RIGHT_ANSWER
    assert bot.service.send_chat("Hi", learn=False)["version"] == version.number
    assert version.measures == {"ratings": 48, "selector_ratings": 48}
    stored_config = version.training_config["selector"]
    assert stored_config["seed"] == version.seed
    assert stored_config.items() >= json.loads(json.dumps(asdict(DEFAULT_SELECTOR_CONFIG))).items()
    assert bot.run_round()["reason"] == "There are no new ratings."
    bot.post_admin("rollback")
    assert get_reply_text(bot) == WRONG_ANSWER


def test_retire_expired_selectors_spares_required_versions(faq_bot):
    def get_states():
        retire_expired_selectors(faq_bot.database, faq_bot.runner.artifacts, faq_bot.runner.base)
        return [faq_bot.get_version(number).state for number in (1, 2, 3)]

    train_selector_version(faq_bot)
    for user in RATERS[:2]:
        with faq_bot.database.write() as session:
            session.execute(delete(Reply).where(Reply.user == user))
        assert faq_bot.run_round()["outcome"] == "promoted"
    assert get_states() == ["retired", "kept", "kept"]


def test_run_round_unchanged_selector_is_skipped_once(start_faq_bot):
    bot = start_faq_bot(round_interval_seconds=60, round_min_ratings=1)
    add_crowd_ratings(bot, ["ann"])
    bot.advance_time(minutes=2)
    skipped_round = bot.run_worker_iteration()
    assert (skipped_round["outcome"], skipped_round["version"]) == ("skipped", None)
    assert "It needs ratings from 3 users, and has them from 1." in skipped_round["reason"]
    bot.advance_time(days=1)
    assert bot.run_worker_iteration()["id"] == skipped_round["id"]


def test_load_selector_inputs_excludes_untrainable_rows(faq_bot):
    service = faq_bot.service
    add_approved_question(faq_bot, "ann")
    faq_bot.add_rated_reply(message="my private question", learn=False)
    withdrawn_id = faq_bot.add_rated_reply(user="bob", message="withdrawn question")
    service.http.delete(f"/v1/ratings/{withdrawn_id}", params={"user": "bob"}).raise_for_status()
    add_approved_question(faq_bot, "troll")
    service.send_chat("unrated troll question", user="troll")
    faq_bot.post_admin("raters", user="troll", standing="blocked")
    inputs = load_inputs(faq_bot)
    assert [rating.rater for _, rating in inputs.ratings] == ["ann"]
    assert list(inputs.unrated_queries.values()) == ["withdrawn question"]


def test_load_selector_inputs_merges_visitors_of_one_address(faq_bot):
    for digit in "12":
        add_approved_question(faq_bot, f"user-{digit}")
        with faq_bot.database.write() as session:
            statement = update(Rating).where(Rating.user == f"user-{digit}")
            session.execute(statement.values(user=f"visitor-{'a' * 12}-{digit * 32}"))
    raters = [rating.rater for _, rating in load_inputs(faq_bot).ratings]
    assert raters == [f"visitor-{'a' * 12}"] * 2


def test_run_round_splits_imported_ratings_between_policies(mixed_bot):
    for text in (WRONG_ANSWER.upper(), "A reply of another bot."):
        reply_id = mixed_bot.add_rated_reply(-1, message=f"zzz {len(text)}")
        with mixed_bot.database.write() as session:
            statement = update(Reply).where(Reply.id == reply_id)
            session.execute(statement.values(imported=True, source=None, text=text))
    inputs = load_inputs(mixed_bot)
    assert inputs.ratings == []
    assert [rating.answer_text for _, rating in inputs.imported] == [WRONG_ANSWER.upper()]
    with mixed_bot.database.read() as session:
        (reward,) = rewards.select_round_rewards(session)
    assert reward.reply_number == mixed_bot.service.get_logged_reply(reply_id).number


def test_run_round_carries_forward_unchanged_policy(mixed_bot, training):
    selector_version = train_selector_version(mixed_bot)
    assert training.calls == []
    assert ADAPTER_FILE not in selector_version.checksums

    mixed_bot.service.send_chat(QUESTION)  # unrated
    training.checks = [check_cases([GateCase("Hours?", ("nine",))], ["no"], ["no"])]
    mixed_bot.add_rated_reply(message="zzz")
    adapter_version = mixed_bot.get_version(mixed_bot.run_round()["version"])
    assert [rating.episode.request.history[-1].content for rating in training.dataset.rated] == [
        "zzz"
    ]
    assert adapter_version.checksums[SELECTOR_FILE] == selector_version.checksums[SELECTOR_FILE]
    assert adapter_version.training_config["selector"]["seed"] == selector_version.seed

    mixed_bot.post_admin("raters", user="bob", standing="blocked")
    refitted_version = mixed_bot.get_version(mixed_bot.run_round()["version"])
    assert len(training.calls) == 1
    assert refitted_version.checksums[ADAPTER_FILE] == adapter_version.checksums[ADAPTER_FILE]
    assert refitted_version.rating_ids == adapter_version.rating_ids
    assert mixed_bot.get_status("failing_cases") == ["Hours?"]


def test_run_round_rejected_adapter_publishes_selector(mixed_bot, training):
    training.gate_failure = "Too much drift."
    mixed_bot.add_rated_reply(message="zzz")
    version = train_selector_version(mixed_bot)
    assert ADAPTER_FILE not in version.checksums
    assert "adapter was rejected. Too much drift." in mixed_bot.get_status("last_round")["reason"]
    assert mixed_bot.get_status("new_ratings") == 1


def test_run_round_rejected_selector_publishes_adapter(mixed_bot, reject_selector):
    reject_selector()
    add_crowd_ratings(mixed_bot)
    assert mixed_bot.run_round()["outcome"] == "rejected"
    assert mixed_bot.get_status("new_ratings") == 0
    add_approved_question(mixed_bot, "ann")
    mixed_bot.add_rated_reply(message="zzz")
    version = mixed_bot.get_version(mixed_bot.run_round()["version"])
    assert ADAPTER_FILE in version.checksums
    assert SELECTOR_FILE not in version.checksums


def test_run_round_after_block_undoes_raters(faq_bot):
    train_selector_version(faq_bot)
    for user in RATERS:
        faq_bot.post_admin("raters", user=user, standing="blocked")
    assert faq_bot.run_round()["outcome"] == "promoted"
    assert get_reply_text(faq_bot) == WRONG_ANSWER
    assert faq_bot.run_round()["outcome"] == "skipped"


def test_run_round_after_block_omits_rejected_ratings(faq_bot, reject_selector):
    train_selector_version(faq_bot)
    add_approved_question(faq_bot, "eve")
    faq_bot.post_admin("raters", user="ann", standing="blocked")
    reject_selector()
    rows = get_training_rows(faq_bot, faq_bot.run_round()["version"])
    assert rows.rating_ids == set().union(*(get_rating_ids(faq_bot, user) for user in RATERS[1:]))


def test_run_round_block_during_training_publishes_nothing(faq_bot, monkeypatch):
    def block_and_train(*arguments):
        faq_bot.post_admin("raters", user="ann", standing="blocked")
        return run_selector_round(*arguments)

    monkeypatch.setattr("app.training.selector.run_selector_round", block_and_train)
    add_crowd_ratings(faq_bot)
    assert faq_bot.run_round()["outcome"] == "skipped"
    assert faq_bot.list_admin("versions")[0]["number"] == 0


def test_erase_user_rebuilds_selector(faq_bot):
    version = train_selector_version(faq_bot)
    erased_ids = get_rating_ids(faq_bot, "ann")
    expected_ids = get_training_rows(faq_bot, version.number).rating_ids - erased_ids
    assert faq_bot.post_admin("erasures", user="ann")["versions"] == [version.number]
    rebuild = faq_bot.run_worker_iteration()
    assert get_training_rows(faq_bot, rebuild["version"]).rating_ids == expected_ids
    assert faq_bot.get_version(version.number).artifact == ""


def test_run_iteration_refits_selector_after_retention(start_faq_bot):
    bot = start_faq_bot(retention_days=1, round_interval_seconds=60)
    reply_id = bot.service.send_chat("an unrated question about my bank card")["id"]
    reply = bot.service.get_logged_reply(reply_id)
    version = train_selector_version(bot)
    assert reply.number in get_training_rows(bot, version.number).reply_numbers
    expired_at = get_current_time() - timedelta(days=2)
    with bot.database.write() as session:
        session.get_one(Conversation, reply.conversation_id).updated_at = expired_at
    assert bot.track_live_version(3) == [1, 2, 2]
    assert reply.number not in get_training_rows(bot, 2).reply_numbers


def test_register_pretrained_base_keeps_selector(faq_bot, start_bot, tiny_model):
    version = train_selector_version(faq_bot)
    other_bot = start_bot(knowledge_only=True)
    assert other_bot.get_status("live_version") == version.number + 1
    assert get_reply_text(other_bot) == RIGHT_ANSWER

    other_bot.post_admin("raters", user="ann", standing="blocked")
    refitted_version = other_bot.get_version(other_bot.run_round()["version"])
    returned_bot = start_bot(model="none")
    returned_version = returned_bot.get_version(returned_bot.get_status("live_version"))
    assert returned_version.parent == version.number
    assert returned_version.checksums == refitted_version.checksums
    assert start_bot(model="none").get_status("live_version") == returned_version.number


@pytest.mark.slow
def test_restore_backup_keeps_selector(faq_bot, start_bot, tmp_path):
    version = train_selector_version(faq_bot)
    runner = faq_bot.runner
    create_backup(runner.settings, runner.database, runner.artifacts, tmp_path / "all.zip")
    settings = runner.settings.model_copy(update={"data_dir": tmp_path / "copy"})
    database, artifacts = open_store(settings)
    with closing(database):
        restore_backup(settings, database, artifacts, tmp_path / "all.zip")
    copy = start_bot(model="none", knowledge_only=True, data_dir=settings.data_dir)
    assert copy.get_status("live_version") == version.number
    assert get_reply_text(copy) == RIGHT_ANSWER
    assert copy.run_round()["outcome"] == "skipped"  # its rows have kept their ids


@pytest.mark.slow
def test_export_version_omits_selector(mixed_bot, tmp_path):
    def export_files(name, model_format):
        runner = mixed_bot.runner
        arguments = runner.database, runner.artifacts, runner.settings, None
        export_version(*arguments, tmp_path / name, model_format)
        return {path.name for path in (tmp_path / name).iterdir()}

    train_selector_version(mixed_bot)
    with pytest.raises(DataIOError, match="Version 1 has no adapter"):
        export_files("missing", "peft")
    merged_files = export_files("merged", "merged")
    assert "model.safetensors" in merged_files
    assert SELECTOR_FILE not in merged_files
    mixed_bot.add_rated_reply(message="zzz")
    mixed_bot.run_round()
    assert export_files("adapter", "peft") == {ADAPTER_FILE, "adapter_config.json"}


def test_compare_versions_gives_fallbacks_the_fixed_reward(faq_bot):
    started_at = get_current_time()

    def rate_fallbacks(score):
        for index in range(10):
            faq_bot.add_rated_reply(score, f"other-{index}", message="Why do zebras yodel?")

    rate_fallbacks(1)
    version = train_selector_version(faq_bot)
    rate_fallbacks(-1)
    with faq_bot.database.read() as session:
        difference, _ = _compare_versions(session, version.number, 0, started_at)
    assert difference.value == pytest.approx(0)


def test_is_needed_before_round_ignores_stored_text(mixed_bot):
    screener = Screener(mixed_bot.runner.settings, mixed_bot.database)
    add_approved_question(mixed_bot, "ann")
    assert not screener.is_needed_before_round()
    mixed_bot.service.send_chat("zzz")
    assert screener.is_needed_before_round()
