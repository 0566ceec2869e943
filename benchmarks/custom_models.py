"""How much simulated raters improve a model from `rapport train`, through HTTP.

python -m benchmarks.custom_models DIALOGUES [--preference NAME] -- retrieval --data FILE
python -m benchmarks.custom_models DIALOGUES [--preference NAME] --store DATA_DIRECTORY
"""

import os
import subprocess
import sys
from pathlib import Path
from random import Random
from shutil import copytree
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.preferences import PREFERENCES
from benchmarks.simulated_users import SimulatedUsers, read_scripts
from tests.support.scratch_service import start_scratch_service

_RATER_COUNT = 40
_EVAL_REPLY_COUNT = 256


def main(
    dialogues: Path,
    training: Annotated[list[str] | None, typer.Argument()] = None,
    store: Path | None = None,
    preference: str = "asks back",
    rounds: int = 8,
    ratings: int = 64,
    seed: int = 0,
) -> None:
    """The prompts are the first turns of `dialogues`. `store` is copied, not modified."""
    is_liked = PREFERENCES[preference]
    rng = Random(seed)
    with TemporaryDirectory() as data_directory:
        if store:
            copytree(store, data_directory, dirs_exist_ok=True)
        else:
            command = [sys.executable, "-m", "app.cli", "train", *(training or ()), "--promote"]
            subprocess.run(
                command, env=os.environ | {"RAPPORT_DATA_DIR": data_directory}, check=True
            )
        with start_scratch_service(data_dir=data_directory, round_interval_seconds=0) as service:
            scripts = read_scripts(dialogues, rng)
            eval_scripts = [next(scripts) for _ in range(_EVAL_REPLY_COUNT)]
            users = SimulatedUsers(service, scripts, rng)

            def evaluate_policy(label: str) -> None:
                replies = SimulatedUsers(service, iter(eval_scripts), rng).run_conversations(
                    ["x"] * len(eval_scripts), 1, learn=False
                )
                distinct_fraction = len({reply.exchange.reply for reply in replies}) / len(replies)
                approval = fmean(is_liked(reply.exchange) for reply in replies)
                print(f"{label}: approval {approval:.0%}, distinct replies {distinct_fraction:.0%}")
                for reply in replies[:4]:
                    print(f"  {reply.exchange.prompt} -> {reply.exchange.reply}", flush=True)

            evaluate_policy("Before")
            for _ in range(rounds):
                replies = users.run_conversations(
                    [f"rater-{index % _RATER_COUNT}" for index in range(ratings)], 1
                )
                users.rate_replies(replies, is_liked)
                round_result = service.run_round()
                approval = fmean(is_liked(reply.exchange) for reply in replies)
                print(
                    f"{approval:.0%}, then {round_result['outcome']}: {round_result['reason']}",
                    flush=True,
                )
            evaluate_policy("After")


if __name__ == "__main__":
    typer.run(main)
