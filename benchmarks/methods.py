"""Rapport's round beside other ways to learn from the same number of simulated thumbs.

    python -m benchmarks.methods run METHOD PROMPTS.txt >> results.jsonl
    python -m benchmarks.methods plot results.jsonl learning.svg

PROMPTS has one opening message a line. `kto` needs `pip install trl`, and `plot` matplotlib.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, groupby
from pathlib import Path
from random import Random
from statistics import fmean

import typer
lazy from matplotlib import pyplot, rc_context

from benchmarks.preferences import PREFERENCES
from benchmarks.simulated_users import LABEL_NOISE
from benchmarks.training_methods import METHODS, SAMPLING, SYSTEM_PROMPT
from model.evaluation.checks import is_copy_of_prompt, is_repetitive
from model.evaluation.eval_set import KNOWLEDGE_QUESTIONS, EvalRun, EvalSet
from model.policies.episodes import Episode, GenerationRequest, build_question_requests
from model.policies.policy import Policy
from model.policies.transformer.loading import load_policy
from model.rewards.feedback import RatedEpisode
from tests.support.scratch_service import SMALL_MODEL

RATINGS_PER_ROUND = 64
FINAL_EVAL_SIZE = 192
RATER_COUNT = 40

cli = typer.Typer(help=__doc__, add_completion=False)


@dataclass
class SimulatedRaters:
    preference: str
    rng: Random
    ids: Iterator[int] = field(default_factory=count)

    def is_liked(self, reply: Episode) -> bool:
        return PREFERENCES[self.preference](reply.exchange) and not (
            is_repetitive(reply) or is_copy_of_prompt(reply)
        )

    def rate_replies(self, replies: Sequence[Episode]) -> list[RatedEpisode]:
        def rate_reply(reply: Episode, rating_id: int) -> RatedEpisode:
            is_thumbs_up = self.is_liked(reply) != (self.rng.random() < LABEL_NOISE)
            return RatedEpisode(
                rating_id, reply, 1.0 if is_thumbs_up else -1.0, f"rater-{rating_id % RATER_COUNT}"
            )

        return list(map(rate_reply, replies, self.ids, strict=False))


def create_request_sampler(
    policy: Policy, prompts: Path, rng: Random
) -> Callable[[int], list[GenerationRequest]]:
    """Return a function that samples requests from `prompts` without replacement."""
    lines = prompts.read_text(encoding="utf-8").splitlines()
    rng.shuffle(lines)
    return lambda request_count: build_question_requests(
        policy, SYSTEM_PROMPT, [lines.pop() for _ in range(request_count)], SAMPLING
    )


@cli.command("run")
def run_method(
    method: str, prompts: Path, preference: str = "asks back", rounds: int = 8, seed: int = 0
) -> None:
    """Print a JSON line of metrics before each round, and after the last."""
    policy = load_policy(SMALL_MODEL, context_length=1024, for_training=True)
    rng = Random(seed)
    training_method = METHODS[method](policy)
    raters = SimulatedRaters(preference, rng)
    sample_requests = create_request_sampler(policy, prompts, rng)
    seconds = 0.0
    for round_index in range(rounds + 1):
        requests = sample_requests(FINAL_EVAL_SIZE if round_index == rounds else RATINGS_PER_ROUND)
        # A copy, since some methods train in place.
        adapter = training_method.adapter and training_method.adapter.copy(policy.network.device)
        eval_run = EvalRun(EvalSet(policy, SYSTEM_PROMPT, SAMPLING, requests), adapter, None)
        metrics = {
            "approval": fmean(map(raters.is_liked, eval_run.replies)),
            "drift": eval_run.estimate_kl(range(len(requests))).mean,
            "quiz": eval_run.correct_answer_count / len(KNOWLEDGE_QUESTIONS),
            "seconds": seconds,
        }
        row = {"method": method, "ratings": round_index * RATINGS_PER_ROUND}
        print(
            json.dumps(row | {name: round(value, 3) for name, value in metrics.items()}), flush=True
        )
        if round_index < rounds:
            start_time = time.perf_counter()
            training_method.train_round(raters.rate_replies(eval_run.replies))
            seconds = time.perf_counter() - start_time


@cli.command("plot")
def plot_results(results: Path, image_path: Path) -> None:
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    titles = {"approval": "Approval", "drift": "Drift, nats per reply", "quiz": "Quiz"}
    figure, panels = pyplot.subplots(1, len(titles), figsize=(10, 3), layout="constrained")
    for method, group in groupby(rows, lambda row: row["method"]):
        points = list(group)
        for panel, (name, title) in zip(panels, titles.items(), strict=True):
            ratings = [point["ratings"] for point in points]
            panel.plot(ratings, [point[name] for point in points], "o-", label=method)
            panel.set(title=title, xlabel="thumbs", xticks=ratings)
    panels[0].set_ylim(0, 1)
    panels[2].set_ylim(0, 1.02)
    panels[1].legend(frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(image_path)


if __name__ == "__main__":
    cli()
