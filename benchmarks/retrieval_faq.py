"""Measure the retrieval bot on examples/faq.csv.

python -m benchmarks.retrieval_faq [--split valid] [--closeness 0.3]
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import get_args

import typer
from sqlalchemy.orm import Session

from app.data_io.datasets import read_dialogues
from app.data_io.importer import ImportOptions, ImportSummary
from app.settings import Settings
from benchmarks.retrieval_questions import PARAPHRASES, UNRELATED
from model.policies.episodes import build_question_requests, generate_episodes
from model.policies.retrieval.building import build_retrieval_policy
from model.policies.retrieval.options import MatchTarget, Representation, RetrievalOptions
from model.policies.retrieval.policy import RetrievalPolicy
from model.types import SamplingParams

FAQ_PATH = Path(__file__).parents[1] / "examples/faq.csv"
SAMPLES_PER_CASE = 25

cli = typer.Typer(help=__doc__, add_completion=False)


def compute_accuracy(
    policy: RetrievalPolicy, cases: Sequence[tuple[str, str]], temperature: float
) -> float:
    cases = [*cases] * SAMPLES_PER_CASE
    requests = build_question_requests(
        policy, "", [question for question, _ in cases], SamplingParams(8, temperature)
    )
    seeded = [
        replace(request, sampling=replace(request.sampling, seed=index))
        for index, request in enumerate(requests)
    ]
    episodes = generate_episodes(policy, seeded, None)
    return fmean(
        episode.text == expected for episode, (_, expected) in zip(episodes, cases, strict=True)
    )


@cli.command()
def measure_answers(split: str = "test", closeness: float | None = None) -> None:
    """Print how often paraphrases get their row's answer, and unrelated messages the fallback."""
    dialogues = read_dialogues(Session(), [FAQ_PATH], ImportOptions(), ImportSummary())
    default_options = RetrievalOptions(closeness=closeness)
    serving_temperature = Settings().temperature
    related = [(text, dialogues[row].messages[-1].content) for row, text in PARAPHRASES[split]]
    unrelated = [(text, default_options.fallback) for text in UNRELATED[split]]
    variants = [replace(default_options, representation=name) for name in get_args(Representation)]
    print(
        f"| | match | answered | fallback | answered at {serving_temperature} "
        f"| fallback at {serving_temperature} |"
    )
    for options in variants + [
        replace(default_options, match=target) for target in get_args(MatchTarget)[:2]
    ]:
        policy = build_retrieval_policy(dialogues, options)
        accuracies = (
            f"{compute_accuracy(policy, cases, temperature):.0%}"
            for temperature in (0, serving_temperature)
            for cases in (related, unrelated)
        )
        print(f"| {options.representation} | {options.match_target} | {' | '.join(accuracies)} |")


if __name__ == "__main__":
    cli()
