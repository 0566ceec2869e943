"""The CPU time to learn from 64 rated replies: one pass, each whole round, and TRL's KTO.

    python -m benchmarks.training PROMPTS.txt

PROMPTS has one opening message a line. It needs `pip install trl`.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

import numpy as np
import typer

from app.cli.processes import configure_service_process
from model.config import AdvantageConfig
from tests.support.scratch_service import SMALL_MODEL
lazy from benchmarks.methods import RATINGS_PER_ROUND, SimulatedRaters, create_request_sampler
lazy from benchmarks.training_methods import SYSTEM_PROMPT, KtoMethod, RapportMethod
lazy from model.policies.episodes import generate_episodes
lazy from model.policies.transformer.loading import load_policy
lazy from model.training.advantages import compute_advantages
lazy from model.training.baselines import compute_mean_baseline
lazy from model.training.trainer import InitialState, LoraTrainer


def _measure_seconds(operation: Callable[[], object]) -> float:
    start_time = time.process_time()
    operation()
    return time.process_time() - start_time


def main(prompts: Path, rounds: int = 4, seed: int = 0) -> None:
    # The lazy imports resolve here, after the libraries have received the worker's settings.
    policy = load_policy(SMALL_MODEL, context_length=1024, for_training=True)
    rng = Random(seed)
    sample_requests = create_request_sampler(policy, prompts, rng)
    raters = SimulatedRaters("asks back", rng)
    rapport_method = RapportMethod(policy, seed=seed)
    batch = raters.rate_replies(generate_episodes(policy, sample_requests(RATINGS_PER_ROUND), None))
    scores = np.array([row.score for row in batch])
    samples = compute_advantages(
        [row.episode for row in batch],
        scores,
        np.ones(len(batch)),
        compute_mean_baseline,
        AdvantageConfig(),
    )
    trainer = LoraTrainer(policy, InitialState(), SYSTEM_PROMPT, target_kl=1)
    trainer.train_epoch(samples[:1], 1)  # warm-up: compiles kernels
    kto = KtoMethod(policy)
    kto.train_round(batch[:4])  # warm-up: imports
    kto.train_round(batch)
    kto_seconds = kto.seconds
    print(f"KTO, one pass: {kto_seconds:.1f} s", flush=True)

    def report_duration(name: str, seconds: float) -> float:
        print(f"Rapport, {name}: {seconds:.1f} s, {seconds / kto_seconds:.2f}x KTO's", flush=True)
        return seconds

    report_duration("one pass", _measure_seconds(partial(trainer.train_epoch, samples, 1)))
    times = []
    for round_number in range(1, rounds + 1):
        batch = raters.rate_replies(
            generate_episodes(policy, sample_requests(RATINGS_PER_ROUND), rapport_method.adapter)
        )
        previous_adapter = rapport_method.adapter
        seconds = _measure_seconds(partial(rapport_method.train_round, batch))
        outcome = "not promoted" if rapport_method.adapter is previous_adapter else "promoted"
        times.append(report_duration(f"round {round_number}, {outcome}", seconds))
    report_duration("mean round", fmean(times))


if __name__ == "__main__":
    with configure_service_process():
        typer.run(main)
