"""The instruction policy in requests, rounds and versions, with a scripted backend."""

from contextlib import closing

import numpy as np
import pytest

from app.chat.instructions import read_instruction_groups
from app.data_io.records import ReplyRecord
from app.data_io.stored_records import iter_records
from app.errors import StartupError
from app.store import ratings
from app.store.backup import create_backup, restore_backup
from app.store.opening import open_store
from app.store.selector_files import read_training_rows
from app.store.tables import Rating
from app.store.version_parts import INSTRUCTIONS
from model.evaluation.checks import Check
from model.policies.instructions import BUILT_IN_GROUPS, InstructionPolicy
from tests.app.api.test_tools import OPEN_WEBUI_TOOLS
from tests.support.backend import run_fake_backend
from tests.support.instructions import SHORT, Crowd, prefer_instruction
from tests.support.log import add_reply

SYSTEM_PROMPT = "Be kind."
SHORT_PROMPT = f"{SYSTEM_PROMPT}\n\n{SHORT}"
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
TOOL_TURN = [
    {"role": "user", "content": "What time is it?"},
    {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "Noon"},
]


@pytest.fixture
def backend():
    with run_fake_backend() as backend:
        yield backend


@pytest.fixture
def start_frozen_bot(start_bot, backend):
    defaults = {
        "backend_url": backend.url,
        "backend_model": "fake-model",
        "system_prompt": SYSTEM_PROMPT,
        "round_interval_seconds": 0,
    }
    return lambda **overrides: start_bot(**defaults | overrides)


@pytest.fixture
def frozen_bot(start_frozen_bot):
    return start_frozen_bot()


@pytest.fixture
def trained_bot(frozen_bot):
    add_crowd_ratings(frozen_bot, prefer_instruction(SHORT, 0.85))
    finished_round = frozen_bot.run_round()
    assert finished_round["outcome"] == "promoted", finished_round["reason"]
    assert f'It favors "{SHORT}"' in finished_round["reason"]
    assert frozen_bot.get_status("live_version") == 1
    return frozen_bot


def add_crowd_ratings(bot, get_approval):
    crowd = Crowd(get_approval, noise=0)
    with bot.database.write() as session:
        for rating in crowd.rate_replies(InstructionPolicy(), 80, np.random.default_rng(0)):
            user = f"user-{rating.rater}"
            reply = add_reply(session, user, instructions=rating.choice.to_json())
            target = ratings.RatingTarget(user, True, reply_id=reply.id)
            ratings.upsert_rating(session, target, ratings.RatingValue(rating.score))


def get_last_system_prompt(backend):
    return backend.bodies[-1]["messages"][0]["content"]


def get_greedy_system_prompt(bot, backend):
    bot.service.send_completion(temperature=0)
    return get_last_system_prompt(backend)


def get_trained_users(bot, number):
    rows = read_training_rows(bot.runner.artifacts, bot.get_version(number), INSTRUCTIONS)
    with bot.database.read() as session:
        trained = session.query(Rating).where(Rating.id.in_(rows.rating_ids)).all()
    assert len(trained) == len(rows.rating_ids)
    return {rating.user for rating in trained}


@pytest.mark.slow
def test_run_round_learns_from_served_replies(frozen_bot, backend, start_bot, training):
    backend.respond = lambda body: "Yes." if SHORT in body["messages"][0]["content"] else "Well..."
    for seed in range(48):
        reply = frozen_bot.service.send_completion("Is it so?", seed=seed)
        is_short = reply["choices"][0]["message"]["content"] == "Yes."
        frozen_bot.service.send_rating(reply_id=reply["id"], score=1 if is_short else -1)
        logged = frozen_bot.service.get_logged_reply(reply["id"])
        expected_prompt = "\n\n".join([SYSTEM_PROMPT, *logged.instructions["texts"]])
        assert get_last_system_prompt(backend) == expected_prompt
        assert len(logged.instructions["probabilities"]) == len(BUILT_IN_GROUPS)
    assert frozen_bot.run_round()["outcome"] == "promoted"
    assert frozen_bot.get_status("live_version") == 1
    assert get_greedy_system_prompt(frozen_bot, backend) == SHORT_PROMPT

    local_bot = start_bot()
    assert local_bot.run_round()["outcome"] == "promoted"
    system_prompts = [
        rating.episode.request.history[0].content for rating in training.dataset.rated
    ]
    assert system_prompts == [SYSTEM_PROMPT] * 48
    assert (
        local_bot.service.get_logged_reply(local_bot.service.send_chat()["id"]).instructions is None
    )


def test_run_round_skips_random_thumbs(frozen_bot):
    add_crowd_ratings(frozen_bot, lambda _: 0.5)
    assert frozen_bot.run_round()["outcome"] == "skipped"
    assert frozen_bot.get_status("live_version") == 0


def test_run_round_rejects_failed_check(frozen_bot, monkeypatch):
    failure = Check("instruction_reward", False, "It is worse.")
    monkeypatch.setattr("app.training.instructions.evaluate_instruction_policy", lambda *_: failure)
    add_crowd_ratings(frozen_bot, prefer_instruction(SHORT, 0.85))
    assert frozen_bot.run_round()["outcome"] == "rejected"
    assert frozen_bot.get_status("live_version") == 0


def test_choose_instructions_explores_only_for_learning(frozen_bot, backend):
    for fields in [{"temperature": 0}, {"learn": False}] * 8:
        frozen_bot.service.send_completion(**fields)
        assert get_last_system_prompt(backend) == SYSTEM_PROMPT


def test_choose_instructions_explores_in_open_webui_chat(frozen_bot):
    later_turn = [*TOOL_TURN, {"role": "user", "content": "Thanks"}]
    reply = frozen_bot.service.send_completion(messages=later_turn, tools=OPEN_WEBUI_TOOLS)
    logged = frozen_bot.service.get_logged_reply(reply["id"])
    assert logged.learn
    assert len(logged.instructions["probabilities"]) == len(BUILT_IN_GROUPS)


def test_choose_instructions_is_constant_in_conversation(frozen_bot, backend):
    for _ in range(4):
        conversation_id = frozen_bot.service.send_chat()["conversation_id"]
        first_prompt = get_last_system_prompt(backend)
        frozen_bot.service.send_chat("more", conversation_id=conversation_id)
        assert get_last_system_prompt(backend) == first_prompt


def test_choose_instructions_skips_programs(trained_bot, backend):
    backend.respond = lambda _: "{}"

    def is_instructed(headers=None, **fields):
        body = {"messages": [{"role": "user", "content": "Why?"}], "temperature": 0} | fields
        response = trained_bot.service.http.post("/v1/chat/completions", json=body, headers=headers)
        assert response.is_success, response.text
        return SHORT in get_last_system_prompt(backend)

    assert is_instructed()
    assert is_instructed(tools=TOOLS)
    assert is_instructed(tools=TOOLS, messages=TOOL_TURN)
    task_prompt = "### Task:\nWrite a title.\n<chat_history>Hi</chat_history>"
    assert not is_instructed(messages=[{"role": "user", "content": task_prompt}])
    assert not is_instructed(response_format={"type": "json_object"})
    assert not is_instructed({"X-Rapport-Task": "title_generation"})


def test_choose_instructions_follows_operator_file(trained_bot, backend):
    path = trained_bot.runner.settings.data_dir / "instructions.yaml"
    path.write_text("{tone: [], length: [], lists: [], asking_back: [], verse: [Rhyme.]}")
    system_prompts = set()
    for seed in range(24):
        trained_bot.service.send_completion(seed=seed)
        system_prompts.add(get_last_system_prompt(backend))
    assert system_prompts == {SYSTEM_PROMPT, f"{SYSTEM_PROMPT}\n\nRhyme."}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("verse: Rhyme.", "verse: Input should be a valid list"),
        ("verse: [' ']", "verse.0"),
        ("- Rhyme.", "top level"),
        ("verse: [", "not valid YAML"),
        (f"brevity: ['{SHORT}']", "occurs 2 times"),
    ],
)
def test_read_instruction_groups_names_error(tmp_path, content, cause):
    (tmp_path / "instructions.yaml").write_text(content)
    with pytest.raises(StartupError, match=cause):
        read_instruction_groups(tmp_path / "instructions.yaml")


def test_roll_back_restores_instructions(trained_bot, backend):
    assert get_greedy_system_prompt(trained_bot, backend) == SHORT_PROMPT
    trained_bot.post_admin("rollback")
    assert get_greedy_system_prompt(trained_bot, backend) == SYSTEM_PROMPT


@pytest.mark.slow
def test_run_round_after_block_undoes_raters(trained_bot, backend):
    trained_bot.post_admin("raters", user="user-0", standing="blocked")
    assert "user-0" not in get_trained_users(trained_bot, trained_bot.run_round()["version"])
    for index in range(1, 40):
        trained_bot.post_admin("raters", user=f"user-{index}", standing="blocked")
    assert trained_bot.run_round()["outcome"] == "promoted"
    assert trained_bot.get_status("live_version") == 3
    assert get_greedy_system_prompt(trained_bot, backend) == SYSTEM_PROMPT


def test_erase_user_rebuilds_instructions(trained_bot):
    assert trained_bot.post_admin("erasures", user="user-0")["versions"] == [1]
    rebuild = trained_bot.run_worker_iteration()
    assert len(get_trained_users(trained_bot, rebuild["version"])) == 39
    assert trained_bot.get_version(1).artifact == ""


def test_register_pretrained_base_keeps_instructions(trained_bot, start_frozen_bot, backend):
    backend.routes["/v1/models"]["data"].append({"id": "other-model"})
    other_bot = start_frozen_bot(backend_model="other-model")
    assert other_bot.get_status("live_version") == 2
    assert get_greedy_system_prompt(other_bot, backend) == SHORT_PROMPT


@pytest.mark.slow
def test_restore_backup_keeps_instructions(trained_bot, start_frozen_bot, backend, tmp_path):
    runner = trained_bot.runner
    (runner.settings.data_dir / "instructions.yaml").write_text("verse: [Rhyme.]")
    create_backup(runner.settings, runner.database, runner.artifacts, tmp_path / "all.zip")
    settings = runner.settings.model_copy(update={"data_dir": tmp_path / "copy"})
    database, artifacts = open_store(settings)
    with closing(database):
        restore_backup(settings, database, artifacts, tmp_path / "all.zip")
    copy = start_frozen_bot(data_dir=settings.data_dir)
    assert get_greedy_system_prompt(copy, backend) == SHORT_PROMPT
    assert (settings.data_dir / "instructions.yaml").read_text() == "verse: [Rhyme.]"


def test_iter_records_exports_valid_instructions(frozen_bot):
    reply = frozen_bot.service.get_logged_reply(frozen_bot.service.send_completion()["id"])
    with frozen_bot.database.read() as session:
        (record,) = iter_records(session)
    assert record.instructions == reply.instructions is not None
    impossible = {"texts": [], "probabilities": [{"a": 0.5, "b": 0.5}]}
    with pytest.raises(ValueError, match="whose sum is 1"):
        ReplyRecord.model_validate(record.model_dump() | {"instructions": impossible})
