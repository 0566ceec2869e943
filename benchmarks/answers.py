"""Measure a real server's accuracy on labelled questions, before and after simulated thumbs.

    python -m benchmarks.answers TASK_DIRECTORY --trolls 0.3

TASK_DIRECTORY has `knowledge/`, `test.jsonl`, and `traffic.jsonl` or human `ratings.csv`. A line
has a `question` and `expected`: the correct answers or spans, or none if the knowledge lacks one.
Accuracy counts a correct answer, or a fallback where there is none. A simulated user gives a thumb
up to a correct answer, and a thumb down to any other answer and to half of the fallbacks.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import dataclass, fields
from itertools import batched, islice
from pathlib import Path
from random import Random

from app.demo.simulation import AccuracyReport, Question, SimulatedUsers, run_training_round
from tests.support.scratch_service import Service, build_environment, start_scratch_service

USER_COUNT = 40


@dataclass(frozen=True)
class Options:
    model: str = "none"
    rounds: int = 8
    questions_per_round: int = 250
    noise: float = 0.1  # the fraction of honest thumbs that are flipped
    trolls: float = 0.0  # the fraction of users who always invert their thumb
    test_size: int = 1000
    seed: int = 0


def load_questions(path: Path) -> list[Question]:
    with path.open(encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines if line.strip()]
    return [Question(row["question"], row["expected"]) for row in rows]


def run_command(service: Service, options: Options, *arguments: str | Path) -> None:
    """Run `rapport` with `arguments` on the data directory of `service`."""
    variables = build_environment({"data_dir": service.data_directory, "model": options.model})
    command = [sys.executable, "-m", "app.cli", *arguments]
    subprocess.run(command, env=variables, stdout=sys.stderr, check=True)


def print_report(label: str, report: AccuracyReport) -> None:
    print(
        f"{label}: {report.accuracy:.1%} accuracy, {report.wrong_answer_rate:.1%} wrong answers, "
        f"{report.answerable_accuracy:.1%} of the answerable questions answered",
        flush=True,
    )


def time_round(service: Service, rating_description: str) -> None:
    """Print the time from the request of a round until its version is served."""
    started = time.monotonic()
    finished_round = run_training_round(service.admin)
    if finished_round["state"] != "done":
        raise RuntimeError(f"Round {finished_round['id']} failed: {finished_round['reason']}")
    print(
        f"Round {finished_round['id']} on {rating_description}: {finished_round['outcome']} "
        f"in {time.monotonic() - started:.1f} s",
        flush=True,
    )


def simulate_traffic(service: Service, users: SimulatedUsers, path: Path, options: Options) -> None:
    questions = load_questions(path)
    users.rng.shuffle(questions)
    rating_count = 0
    batches = batched(questions, options.questions_per_round, strict=False)
    for batch in islice(batches, options.rounds):
        report = users.ask_questions(batch, learn=True)
        print_report("Traffic, with exploration", report)
        rating_count += users.rate_replies(report.replies)
        time_round(service, f"{rating_count} ratings")


def run_benchmark(task_directory: Path, options: Options) -> None:
    test_questions = load_questions(task_directory / "test.jsonl")[: options.test_size]
    # Without the timer, every round is a requested one, which is timed.
    with start_scratch_service(options.model, round_interval_seconds=0) as service:
        run_command(service, options, "knowledge", "add", task_directory / "knowledge")
        troll_count = round(options.trolls * USER_COUNT)
        rng = Random(options.seed)
        users = SimulatedUsers(service.client, rng, USER_COUNT, options.noise, troll_count)
        print_report("Before", users.ask_questions(test_questions, learn=False))
        if (ratings_path := task_directory / "ratings.csv").exists():
            run_command(service, options, "import", ratings_path)
            time_round(service, "the imported ratings")
        if (traffic_path := task_directory / "traffic.jsonl").exists():
            simulate_traffic(service, users, traffic_path, options)
        print_report("After", users.ask_questions(test_questions, learn=False))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task_directory", type=Path)
    for field in fields(Options):
        flag = f"--{field.name.replace('_', '-')}"
        parser.add_argument(flag, type=type(field.default), default=field.default)
    arguments = vars(parser.parse_args())
    run_benchmark(arguments.pop("task_directory"), Options(**arguments))


if __name__ == "__main__":
    main()
