"""What simulated thumbs teach a frozen model through the instruction policy.

    python -m benchmarks.instructions simulate
    python -m benchmarks.instructions run PROMPTS.txt BACKEND_URL BACKEND_MODEL

The raters are rules, not people. `run` rates the same replies of the untrained policy by each
preference in turn, each time from version 0, and then scores new replies to held-out prompts.
"""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import fmean

import typer

from benchmarks.preferences import Preference
from benchmarks.simulated_users import LABEL_NOISE, ObservedReply
from model.types import Exchange, Message
from tests.support.instructions import (
    RATER_COUNT,
    SHORT,
    Crowd,
    get_greedy_texts,
    prefer_instruction,
)
from tests.support.scratch_service import Service, start_scratch_service

PREFERENCES: dict[str, Preference] = {
    "short": lambda exchange: exchange.finished and 3 <= len(exchange.reply.split()) <= 20,
    "lists": lambda exchange: bool(re.search(r"^\s*([-*•]|\d+[.)]) ", exchange.reply, re.M)),
}
_CONCURRENCY = 16

cli = typer.Typer()


@cli.command()
def simulate(seed_count: int = 200) -> None:
    """Without a model: how often 4 rounds of 64 thumbs adopt an instruction."""
    crowds = {
        "random thumbs": Crowd(lambda _: 0.5),
        "no effect, for a style": Crowd(prefer_instruction(SHORT, 0), prefers_style=True),
    }
    for gain in (0.3, 0.45):
        crowd = Crowd(prefer_instruction(SHORT, gain), prefers_style=True)
        crowds[f"+{gain:.0%}, for a style"] = crowd
        crowds[f"+{gain:.0%}, for no measured style"] = replace(crowd, prefers_style=False)
    crowds["+45%, for a style, 6 of 40 raters inverted"] = replace(crowd, inverted_rater_count=6)
    for name, crowd in crowds.items():
        policies = [crowd.run_rounds(4, 64, seed) for seed in range(seed_count)]
        choices = list(map(get_greedy_texts, policies))
        print(
            f"{name}: adopted {fmean(SHORT in texts for texts in choices):.1%}, "
            f"adopted another {fmean(bool(set(texts) - {SHORT}) for texts in choices):.1%}, "
            f"any change {fmean(bool(policy.logit_offsets) for policy in policies):.1%}",
            flush=True,
        )


@cli.command()
def run(
    prompts_file: Path,
    backend_url: str,
    backend_model: str,
    rating_count: int = 256,
    held_out_count: int = 48,
    max_tokens: int = 32,
    seed: int = 0,
) -> None:
    """With a real backend: approval before and after one round."""
    rng = Random(seed)
    prompts = rng.sample(prompts_file.read_text().splitlines(), rating_count + held_out_count)
    held_out_prompts = prompts[rating_count:]
    with start_scratch_service(
        backend_url=backend_url,
        backend_model=backend_model,
        max_reply_tokens=max_tokens,
        round_interval_seconds=0,
        backend_timeout_seconds=1200,
        abuse_model="none",
        reward_encoder="none",
        moderation_encoder="none",
    ) as service:
        replies = _collect_replies(service, prompts[:rating_count], learn=True)
        before = _collect_replies(service, held_out_prompts, learn=False)
        for name in ("random", *PREFERENCES):
            preference = PREFERENCES.get(name, lambda _: rng.random() < 0.5)
            for reply in replies:
                is_flipped = rng.random() < LABEL_NOISE
                score = 1 if preference(reply.exchange) != is_flipped else -1
                service.client.rate(reply.id, score, user=reply.user)
            finished_round = service.run_round()
            print(f"{name}: {finished_round['outcome']}. {finished_round['reason']}", flush=True)
            if version := finished_round["version"]:
                service.admin.promote(version)  # returns once it is served
                after = _collect_replies(service, held_out_prompts, learn=False)
                approvals = [
                    fmean(preference(reply.exchange) for reply in sample)
                    for sample in (before, after, replies)
                ]
                print("  before {:.0%}, after {:.0%}; while exploring {:.0%}".format(*approvals))
                print("  examples:", [reply.exchange.reply for reply in after[:4]], flush=True)
                service.admin.promote(0)


def _collect_replies(
    service: Service, prompts: Sequence[str], *, learn: bool
) -> list[ObservedReply]:
    def send_prompt(prompt: str, user: str) -> ObservedReply:
        reply = service.client.chat(prompt, user=user, learn=learn)
        finished = reply["finish_reason"] == "stop"
        exchange = Exchange((Message("user", prompt),), reply["reply"], finished)
        return ObservedReply(reply["id"], user, exchange)

    users = cycle(f"rater-{index}" for index in range(RATER_COUNT))
    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        return list(pool.map(send_prompt, prompts, users))


if __name__ == "__main__":
    cli()
