from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from random import Random

import pytest

from app.chat.rules.intent_parser import MAX_SLOTS
from app.chat.rules.state_tracker import MAX_RETRIES
from model.types import Message

EXPECTED_SLOTS = {"people": "4", "day": "Friday", "time": "7:30 pm", "name": "Zoë"}
BOOKING_MESSAGES = ["Book a table", "four", "on friday", "7:30 pm", "Zoë"]


def test_generate_reply_requests_missing_slots_in_order(booking_engine, run_dialogue):
    *replies, next_reply = run_dialogue(booking_engine, *BOOKING_MESSAGES, "Saturday")
    assert [len(reply.slots) for reply in replies] == [0, 1, 2, 3, 4]
    assert [reply.complete for reply in replies] == [False] * 4 + [True]
    assert replies[-1].slots == EXPECTED_SLOTS
    assert "Zoë" in replies[-1].text
    assert next_reply is None


def test_generate_reply_accepts_slots_in_any_order(booking_engine, run_dialogue):
    rng = Random(0)
    for _ in range(100):
        parts = ["4 people", "on Friday", "at 7:30 pm", "my name is Zoë"]
        rng.shuffle(parts)
        messages = ["Book a table"]
        for part in parts:
            messages += [f"{messages.pop()}, {part}" if rng.random() < 0.5 else part]
        reply = run_dialogue(booking_engine, *messages)[-1]
        assert (reply.slots, reply.complete) == (EXPECTED_SLOTS, True), messages


@pytest.mark.parametrize("messages", [["A table for 7 pm"], ["Book a table", "7 pm"]])
def test_generate_reply_ignores_substring_of_other_slot_value(
    booking_engine, run_dialogue, messages
):
    assert run_dialogue(booking_engine, *messages)[-1].slots == {"time": "7 pm"}


@pytest.mark.parametrize("correction", ["actually, make it Saturday", "not Friday, Saturday"])
@pytest.mark.parametrize("turn_count", [3, 4])
def test_generate_reply_corrects_earlier_slot(booking_engine, run_dialogue, correction, turn_count):
    reply = run_dialogue(
        booking_engine, *BOOKING_MESSAGES[:turn_count], correction, *BOOKING_MESSAGES[turn_count:]
    )[-1]
    assert reply.slots == EXPECTED_SLOTS | {"day": "Saturday"}


def test_generate_reply_stops_after_max_retries(booking_engine, run_dialogue):
    _, *retries, abandoned_reply, next_reply = run_dialogue(
        booking_engine, "Book a table", "40", "lots", "hm", "4"
    )
    assert [reply.text[:7] for reply in retries] == ["We seat"] * MAX_RETRIES
    assert (abandoned_reply, next_reply) == (None, None)


def test_generate_reply_rejects_value_over_max_words(booking_engine, run_dialogue):
    *_, retry, final_reply = run_dialogue(
        booking_engine, *BOOKING_MESSAGES[:4], "Why do you need to know?", "Zoë"
    )
    assert "name" not in retry.slots
    assert final_reply.slots == EXPECTED_SLOTS


@pytest.mark.parametrize("turn_count", [1, 2, 3, 4])
def test_generate_reply_ends_slot_filling_on_cancel_or_other_intent(
    booking_engine, run_dialogue, turn_count
):
    *_, cancelled, next_reply = run_dialogue(
        booking_engine,
        *BOOKING_MESSAGES[:turn_count],
        "Oh, never mind!",
        BOOKING_MESSAGES[turn_count],
    )
    assert (cancelled.slots, cancelled.complete, next_reply) == ({}, False, None)
    *_, interruption, next_reply = run_dialogue(
        booking_engine,
        *BOOKING_MESSAGES[:turn_count],
        "Are you open on Sunday?",
        BOOKING_MESSAGES[turn_count],
    )
    assert (interruption.intent, next_reply) == ("opening_hours", None)


def test_generate_reply_respects_interruptible(load_rules, run_dialogue):
    engine = load_rules("""
        intents:
          rest: {patterns: .*, reply: Go on.}
          refund: {patterns: refund, reply: No refunds.}
          report:
            patterns: report
            interruptible: no
            slots:
              action: {ask: Which?, values: [start, stop]}
              code: {ask: Code?, fits: '\\w+'}
              story: What happened?
            reply: Noted.
          greet: {patterns: hello, slots: {name: Who is it?}, reply: 'Hi {name}'}
    """)
    assert run_dialogue(engine, "report it")[0].slots == {}
    story = "I had to start again, and now I want a refund"
    final_reply = run_dialogue(engine, "report", "stop", "E4", story)[-1]
    assert final_reply.slots == {"action": "stop", "code": "E4", "story": story}
    assert run_dialogue(engine, "report", "stop", "stop")[-1].slots == {}
    assert run_dialogue(engine, "hello", "Ann")[-1].text == "Hi Ann"
    assert run_dialogue(engine, "report", "x", "x", "x")[-1].intent == "rest"


def test_generate_reply_separates_slots_with_same_values(load_rules, run_dialogue):
    engine = load_rules("""
        intents:
          fly:
            patterns: fly
            slots:
              origin: {ask: From?, values: &cities [York, York City, Rome]}
              goal: {ask: 'From {origin} to where?', values: *cities, patterns: 'to {goal}'}
            reply: Done.
    """)
    expected_slots = {"origin": "York City", "goal": "Rome"}
    assert run_dialogue(engine, "fly", "york city, I think", "rome")[-1].slots == expected_slots
    assert run_dialogue(engine, "fly", "to Rome", "York City")[-1].slots == expected_slots


def test_generate_reply_continues_only_after_slot_request(booking_engine):
    request, answer = Message("user", "Book a table"), Message("user", "4")
    question = Message("assistant", "For how many people?\n")
    assert booking_engine.generate_reply([request, question, answer]).slots == {"people": "4"}
    assert (
        booking_engine.generate_reply([request, question, Message("user", "9"), answer]).slots[
            "people"
        ]
        == "4"
    )
    assert (
        booking_engine.generate_reply([request, Message("assistant", "Name a number."), answer])
        is None
    )
    assert (
        booking_engine.generate_reply([Message("user", "Divide this cake"), question, answer])
        is None
    )
    assert booking_engine.generate_reply([request, question]) is None
    assert booking_engine.generate_reply([]) is None


@pytest.mark.slow
def test_generate_reply_replays_max_slots_with_max_retries(load_rules, run_dialogue):
    slots = ", ".join(
        f"s{index}: {{ask: Q{index}, values: v{index}}}" for index in range(MAX_SLOTS)
    )
    engine = load_rules(f"intents: {{form: {{patterns: go, reply: Done, slots: {{{slots}}}}}}}")
    answers = [text for index in range(MAX_SLOTS) for text in ["x"] * MAX_RETRIES + [f"v{index}"]]
    assert run_dialogue(engine, "go", *answers)[-1].complete


def test_generate_reply_handles_long_history(booking_engine):
    turn = [Message("user", "book a table " * 7000), Message("assistant", "For how many people?")]
    history = [*turn * 199, Message("assistant", "Hello."), *turn, Message("user", "4")]
    assert booking_engine.generate_reply(history).slots == {"people": "4"}


def test_generate_reply_returns_none_on_cpu_deadline(
    booking_engine, run_dialogue, monkeypatch, caplog
):
    monkeypatch.setattr("app.chat.rules.engine.CPU_SECONDS", 0)
    assert run_dialogue(booking_engine, "Book a table") == [None]
    assert "skipped" in caplog.text


@pytest.mark.slow
def test_generate_reply_is_thread_safe(booking_engine, run_dialogue):
    rng = Random(1)
    message_pool = [
        *BOOKING_MESSAGES,
        "cancel",
        "opening hours",
        "",
        "\ud800\x00",
        "{name}",
        "\ufdfa" * 90,
        "2",
    ]
    chats = [["Book a table", *rng.choices(message_pool, k=8)] for _ in range(60)]
    sequential_replies = [run_dialogue(booking_engine, *chat) for chat in chats]
    with ThreadPoolExecutor(4) as executor:
        assert (
            list(executor.map(lambda chat: run_dialogue(booking_engine, *chat), chats))
            == sequential_replies
        )
    for reply in chain.from_iterable(sequential_replies):
        if reply and reply.intent == "book_table":
            assert reply.complete == (reply.slots.keys() == EXPECTED_SLOTS.keys())


@pytest.mark.parametrize(
    ("turn_count", "message"), [(2, "not Friday"), (4, "No thanks"), (4, "Why do you ask?")]
)
def test_generate_reply_fills_no_slot_from_negation_or_question(
    booking_engine, run_dialogue, turn_count, message
):
    *_, previous_reply, next_reply = run_dialogue(
        booking_engine, *BOOKING_MESSAGES[:turn_count], message
    )
    assert next_reply.slots.items() <= previous_reply.slots.items()
    assert not next_reply.complete
