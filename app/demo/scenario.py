"""The demo's scenario: the FAQ of a fictional bike-share service, and its customers' questions.

A language model wrote and labelled both files.
"""

import csv
import io
import tomllib
from dataclasses import dataclass
from importlib.resources import files
from random import Random
from typing import Protocol

from app.demo.simulation import AccuracyReport, Question, SimulatedUsers, run_training_round
from rapport_client import Admin, Client, RapportError
from rapport_client.types import Round

_SHEET_NAME = "faq.csv"
_HELD_OUT_INTERVAL = 3  # every third question is only measured on, and is never rated


@dataclass(frozen=True)
class ScenarioConfig:
    max_rounds: int
    target_accuracy: float = 0.8  # the scenario stops early at this accuracy
    questions_per_round: int = 300
    rater_count: int = 16
    label_noise: float = 0.1  # the probability that a thumb is flipped
    seed: int | None = None


class DemoReporter(Protocol):
    """Receives the demo's progress, on the simulation's thread."""

    def report_start(self, config: ScenarioConfig, test_question_count: int) -> None: ...
    def report_accuracy(self, report: AccuracyReport) -> None: ...
    def report_round_start(self, rating_count: int) -> None: ...
    def report_round_result(self, finished_round: Round) -> None: ...
    def report_error(self, error: RapportError) -> None: ...
    def report_chat_url(self, url: str) -> None: ...


def run_scenario(
    client: Client, admin: Admin, config: ScenarioConfig, reporter: DemoReporter
) -> None:
    """Add the FAQ. Rate and train until `config.target_accuracy` or `config.max_rounds`."""
    client.conversations()  # returns once the server is ready
    admin.add_document(_SHEET_NAME, _read_file(_SHEET_NAME).encode())
    traffic_questions, test_questions = load_questions()
    reporter.report_start(config, len(test_questions))
    rng = Random(config.seed)
    users = SimulatedUsers(client, rng, config.rater_count, config.label_noise)
    for round_count in range(config.max_rounds + 1):
        report = users.ask_questions(test_questions, learn=False)
        reporter.report_accuracy(report)
        if report.accuracy >= config.target_accuracy or round_count == config.max_rounds:
            return
        questions = rng.choices(traffic_questions, k=config.questions_per_round)
        rating_count = users.rate_replies(users.ask_questions(questions, learn=True).replies)
        reporter.report_round_start(rating_count)
        reporter.report_round_result(run_training_round(admin))


def load_questions() -> tuple[list[Question], list[Question]]:
    """Return the questions that are rated, and the held-out ones."""
    rows = csv.DictReader(io.StringIO(_read_file(_SHEET_NAME)))
    answers = {row["question"]: row["answer"] for row in rows}
    labelled = tomllib.loads(_read_file("questions.toml"))
    questions = [
        Question(text, [answers[sheet_question]])
        for sheet_question, texts in labelled["answerable"].items()
        for text in texts
    ]
    questions += [Question(text, []) for text in labelled["unanswerable"]]
    traffic = [question for index, question in enumerate(questions) if index % _HELD_OUT_INTERVAL]
    return traffic, questions[::_HELD_OUT_INTERVAL]


def _read_file(name: str) -> str:
    return (files("app.demo") / name).read_text(encoding="utf-8")
