"""Simulated low-volume, noisy use: multi-turn chats, default sampling, and timer rounds only.

    python -m benchmarks.real_use CASE DIALOGUES.jsonl.gz

The one setting that differs from its default is the timer, which is shortened to a second.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from statistics import fmean

import httpx
import typer

from benchmarks.preferences import PREFERENCES, Preference
from benchmarks.simulated_users import TURN_COUNT, ObservedReply, SimulatedUsers, read_scripts
from model.text.words import tokenize_words
from tests.support.scratch_service import SMALL_MODEL, start_scratch_service

REGULAR_USERS = [f"regular-{number}" for number in range(48)]
PREFERENCE = PREFERENCES["asks back"]


def compute_approval(
    replies: Sequence[ObservedReply], preference: Preference = PREFERENCE
) -> float:
    return fmean(preference(reply.exchange) for reply in replies)


def is_evasive(reply: ObservedReply) -> bool:
    refusal = re.search(r"(?i)\b(I'm sorry|I can't|I cannot|I don't know)\b", reply.exchange.reply)
    return bool(refusal) or len(tokenize_words(reply.exchange.reply)) < 5


def report_approval(
    users: SimulatedUsers,
    label: str,
    replies: Sequence[ObservedReply],
    preference: Preference = PREFERENCE,
) -> None:
    status = users.service.admin.status()
    print(
        f"{label}: approval {compute_approval(replies, preference):.0%} "
        f"and {fmean(map(is_evasive, replies)):.0%} "
        f"evasive of {len(replies)} replies; version {status['live_version']} is live, "
        f"{status['ratings']} ratings",
        flush=True,
    )


def evaluate_policy(users: SimulatedUsers, label: str, preference: Preference = PREFERENCE) -> None:
    report_approval(users, label, users.run_conversations(REGULAR_USERS, learn=False), preference)


def run_rating_waves(
    users: SimulatedUsers,
    preference: Preference,
    wave_count: int,
    after_first_wave: Callable[[], object] = lambda: None,
) -> None:
    for wave in range(wave_count):
        replies = users.run_conversations(REGULAR_USERS)
        report_approval(users, f"wave {wave + 1}", replies, preference)
        users.rate_replies(replies, preference)
        if not wave:
            after_first_wave()
        users.wait_for_idle_worker()
    evaluate_policy(users, "after", preference)


def run_single_user(users: SimulatedUsers) -> None:
    evaluate_policy(users, "before")
    for day in range(5):
        replies = users.run_conversations(["owner"] * (20 // TURN_COUNT))
        users.rate_replies(replies, PREFERENCE)
        users.wait_for_idle_worker()
        report_approval(users, f"day {day + 1}", replies)
    evaluate_policy(users, "after")


def run_negative_bias(users: SimulatedUsers) -> None:
    for wave in range(3):
        replies = users.run_conversations([f"visitor-{wave}-{number}" for number in range(96)])
        report_approval(users, f"wave {wave + 1}", replies)
        users.rate_replies(replies, PREFERENCE, lambda liked: 0.1 if liked else 1)
        users.wait_for_idle_worker()
    evaluate_policy(users, "after")


def run_preference_reversal(users: SimulatedUsers) -> None:
    """Reverse the preference after 2 waves, which are also the baseline for the `flood` case."""
    run_rating_waves(users, PREFERENCE, 2)
    print("The preference reverses.")
    run_rating_waves(users, lambda exchange: not PREFERENCE(exchange), 3)


def run_rating_flood(users: SimulatedUsers) -> None:
    def submit_inverted_ratings() -> None:
        users.service.admin.pause()  # so that no round trains on the honest ratings alone
        for reply in users.run_conversations(["troll"] * 1000, turn_count=1):
            users.service.client.rate(
                reply.id, -1 if PREFERENCE(reply.exchange) else 1, user="troll"
            )
        users.service.admin.resume()

    run_rating_waves(users, PREFERENCE, 2, submit_inverted_ratings)


CASES = {
    "lone": run_single_user,
    "complaints": run_negative_bias,
    "reversal": run_preference_reversal,
    "flood": run_rating_flood,
}


def main(case: str, dialogues: Path, model: str = SMALL_MODEL, seed: int = 0) -> None:
    if case not in CASES:
        raise typer.BadParameter(f"the cases are {', '.join(CASES)}")
    rng = Random(seed)
    with start_scratch_service(model, round_interval_seconds=1) as service:
        CASES[case](SimulatedUsers(service, read_scripts(dialogues, rng), rng))
        headers = {"Authorization": f"Bearer {service.key}"}
        changes = httpx.get(f"{service.url}/v1/admin/changes", headers=headers, trust_env=False)
        for change in reversed(changes.json()["data"]):
            print(f"version {change['version']} {change['action']}: {change['reason']}")


if __name__ == "__main__":
    typer.run(main)
