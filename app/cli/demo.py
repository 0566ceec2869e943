"""`rapport demo`."""

import sys
from textwrap import shorten
from typing import Annotated

import typer

from app.cli.processes import PortOption, configure_service_process
from app.cli.terminal import print_text
lazy from app.demo.scenario import ScenarioConfig
lazy from app.demo.server import run_demo
lazy from app.demo.simulation import AccuracyReport
lazy from rapport_client import RapportError
lazy from rapport_client.types import Round

_BAR_WIDTH = 30
_PRINTED_SAMPLE_COUNT = 3
_SAMPLE_WIDTH = 80


def start_demo(
    port: PortOption = 0,
    max_rounds: Annotated[
        int, typer.Option("--rounds", ge=1, description="The maximum number of training rounds.")
    ] = 3,
) -> None:
    """Watch the bot learn from simulated raters. Your own data is not touched."""
    with configure_service_process():
        config = ScenarioConfig(max_rounds)
        if not run_demo(port, config, TerminalReporter(), keep_serving=sys.stdin.isatty()):
            raise typer.Exit(1)


class TerminalReporter:
    """A `DemoReporter` that prints to standard output."""

    def __init__(self) -> None:
        self._previous_report: AccuracyReport | None = None

    def report_start(self, config: ScenarioConfig, test_question_count: int) -> None:
        print_text(
            f"\nThe bot has the FAQ of a bike-share service. {config.rater_count} simulated "
            f"customers rate its answers,\nand get {config.label_noise:.0%} of their thumbs wrong. "
            f"Accuracy is measured on {test_question_count} other questions,\nwhich nobody rates: "
            "the right answer, or declining where the FAQ has none."
        )

    def report_accuracy(self, report: AccuracyReport) -> None:
        """Print the accuracy, and some questions that the previous version got wrong."""
        bar = ("#" * round(_BAR_WIDTH * report.accuracy)).ljust(_BAR_WIDTH, ".")
        print_text(
            f"\nVersion {report.version}: {bar} {report.accuracy:.0%} accuracy, "
            f"{report.wrong_answer_rate:.0%} wrong answers"
        )
        if self._previous_report:
            pairs = zip(self._previous_report.replies, report.replies, strict=True)
            fixed_pairs = [
                (old, new) for old, new in pairs if new.is_correct and not old.is_correct
            ]
            for old, new in fixed_pairs[:_PRINTED_SAMPLE_COUNT]:
                print_text(f"  > {new.question.text}")
                print_text(f"    before: {shorten(old.text, _SAMPLE_WIDTH)}")
                print_text(f"    now:    {shorten(new.text, _SAMPLE_WIDTH)}")
        self._previous_report = report

    def report_round_start(self, rating_count: int) -> None:
        print_text(f"\nTraining on {rating_count} new thumbs...")

    def report_round_result(self, finished_round: Round) -> None:
        result = finished_round["outcome"] or finished_round["state"]
        print_text(f"Round {finished_round['id']}: {result}. {finished_round['reason']}")

    def report_error(self, error: RapportError) -> None:
        print_text(str(error))

    def report_chat_url(self, url: str) -> None:
        print_text(f"\nChat with it at {url}\nCtrl-C ends the demo and deletes its data.")
