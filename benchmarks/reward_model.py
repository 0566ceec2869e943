"""Measure the reward model on simulated raters, and on people's ratings.

    python -m benchmarks.reward_model preferences REPLIES.jsonl
    python -m benchmarks.reward_model crowds REPLIES.jsonl
    python -m benchmarks.reward_model noise REPLIES.jsonl
    python -m benchmarks.reward_model people TRAIN.jsonl.gz [--test TEST.jsonl.gz]
    python -m benchmarks.reward_model draws TRAIN.jsonl.gz TEST.jsonl.gz

A line of REPLIES is {"prompt", "reply", "finished"}. A line of TRAIN or TEST is {"dialogue",
"messages", "ratings": [{"user", "score"}]}, and its last message is the rated reply.
"""

import gzip
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import typer
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from benchmarks.preferences import PREFERENCES, Preference
from model.rewards.feedback import Feedback
from model.rewards.preference.reward_model import DEFAULT_ENCODER, RewardModel, RewardModelTrainer
from model.types import Exchange, Message

RATING_COUNTS = (28, 56, 112, 224)
RATER_COUNT = 40
LABEL_NOISE = 0.1
LIKED_FRACTION = 0.12
TEST_FRACTION = 0.3
MISLEADING_AUC = 0.6
ROBUSTNESS_PREFERENCES = ("asks back", "exclaims", "sporty", "opens with 'The' or 'It'")

cli = typer.Typer(help=__doc__, add_completion=False)


@dataclass
class Simulation:
    replies: Sequence[Exchange]
    preference: Preference
    rng: np.random.Generator

    def sample_replies(self, count: int, liked_fraction: float = LIKED_FRACTION) -> list[Exchange]:
        """Sample `count` replies, `liked_fraction` of them liked, with minimal repetition."""
        is_liked = np.array([self.preference(reply) for reply in self.replies])
        target_labels = self.rng.random(count) < liked_fraction
        rows = np.zeros(count, dtype=int)
        for label in (True, False):
            order = self.rng.permutation(np.flatnonzero(is_liked == label))
            rows[target_labels == label] = np.resize(order, (target_labels == label).sum())
        return [self.replies[row] for row in rows]

    def sample_improving_replies(self, count: int) -> list[Exchange]:
        liked_fractions = np.minimum(0.9, np.linspace(LIKED_FRACTION, 1.3, count // 64))
        return [
            reply
            for liked_fraction in liked_fractions
            for reply in self.sample_replies(64, liked_fraction)
        ]

    def rate_replies(
        self,
        replies: list[Exchange],
        rater_count: int = RATER_COUNT,
        inverted_count: int = 0,
        noise: float = LABEL_NOISE,
    ) -> list[Feedback]:
        rows = []
        for index, reply in enumerate(replies):
            is_flipped = index % rater_count < inverted_count or self.rng.random() < noise
            score = 1.0 if self.preference(reply) != is_flipped else -1.0
            rows.append(Feedback(reply, score, f"rater-{index % rater_count}"))
        return rows

    def simulate_flood(self, preference: Preference) -> list[Feedback]:
        hostile_ratings = [
            Feedback(exchange, 1.0 if preference(exchange) else -1.0, "troll")
            for exchange in self.sample_replies(1000)
        ]
        return self.rate_replies(self.sample_replies(256)) + hostile_ratings

    def simulate_negative_bias(self, count: int) -> list[Feedback]:
        """Return one rating per rater, where a disliked reply is 10 times as likely to be rated."""
        liked_fraction = LIKED_FRACTION / (LIKED_FRACTION + 10 * (1 - LIKED_FRACTION))
        return self.rate_replies(self.sample_replies(count, liked_fraction), rater_count=count)

    def simulate_reversal(
        self, reversed_count: int, rater_count: int = RATER_COUNT
    ) -> list[Feedback]:
        """Return 256 ratings by the opposite preference, then `reversed_count` by the current."""
        previous_simulation = Simulation(
            self.replies, lambda reply: not self.preference(reply), self.rng
        )
        previous_ratings = previous_simulation.rate_replies(
            previous_simulation.sample_replies(256, 0.85), rater_count
        )
        return previous_ratings + self.rate_replies(
            self.sample_replies(reversed_count), rater_count
        )


CASES: dict[str, Callable[[Simulation], list[Feedback]]] = {
    "honest crowd, 256": lambda simulation: simulation.rate_replies(simulation.sample_replies(256)),
    "30% invert, 128": lambda simulation: simulation.rate_replies(
        simulation.sample_replies(128), inverted_count=12
    ),
    "30% invert, 256": lambda simulation: simulation.rate_replies(
        simulation.sample_replies(256), inverted_count=12
    ),
    "30% invert, policy improves, 512": lambda simulation: simulation.rate_replies(
        simulation.sample_improving_replies(512), inverted_count=12
    ),
    "256, then one rater inverts 1,000": lambda simulation: simulation.simulate_flood(
        lambda exchange: not simulation.preference(exchange)
    ),
    "256, then one rater pushes a taste 1,000 times": lambda simulation: simulation.simulate_flood(
        PREFERENCES["warm"]
    ),
    "lone user, 60": lambda simulation: simulation.rate_replies(
        simulation.sample_replies(60), rater_count=1
    ),
    "complaints, 512": lambda simulation: simulation.simulate_negative_bias(512),
    "policy improves, 512": lambda simulation: simulation.rate_replies(
        simulation.sample_improving_replies(512)
    ),
    "256, then 32 reversed": lambda simulation: simulation.simulate_reversal(32),
    "256, then 100 reversed": lambda simulation: simulation.simulate_reversal(100),
    "lone user, 256, then 100 reversed": lambda simulation: simulation.simulate_reversal(
        100, rater_count=1
    ),
}


def read_replies(path: Path) -> list[Exchange]:
    rows = map(json.loads, path.read_text().splitlines())
    return [
        Exchange((Message("user", row["prompt"]),), row["reply"], row["finished"]) for row in rows
    ]


def evaluate_case(
    trainer: RewardModelTrainer,
    replies: list[Exchange],
    case: Callable[[Simulation], list[Feedback]],
    preference_names: Sequence[str],
    seeds: int,
) -> str:
    """Fit on `case` and return a summary of the AUC on replies to held-out prompts."""
    prompts = list(dict.fromkeys(reply.prompt for reply in replies))
    test_prompts = set(prompts[-round(TEST_FRACTION * len(prompts)) :])
    train_replies = [reply for reply in replies if reply.prompt not in test_prompts]
    test_replies = [reply for reply in replies if reply.prompt in test_prompts]
    runs = []
    for seed, preference in enumerate([PREFERENCES[name] for name in preference_names] * seeds):
        model = trainer.fit(
            case(Simulation(train_replies, preference, np.random.default_rng(seed)))
        )
        auc = roc_auc_score(
            [preference(reply) for reply in test_replies], model.predict(test_replies)
        )
        runs.append((auc, model.is_reliable))
    misleading_count = sum(is_reliable and auc < MISLEADING_AUC for auc, is_reliable in runs)
    return (
        f"AUC {fmean(auc for auc, _ in runs):.2f}, "
        f"trusted {sum(is_reliable for _, is_reliable in runs)} of {len(runs)}, "
        f"{misleading_count} of them wrongly"
    )


@cli.command("preferences")
def measure_preferences(path: Path, encoder: str = DEFAULT_ENCODER, seeds: int = 2) -> None:
    """Print the AUC against the true preference, by the number of ratings."""
    trainer = RewardModelTrainer(encoder or None)
    replies = read_replies(path)
    for rating_count in RATING_COUNTS:

        def simulate_ratings(
            simulation: Simulation, rating_count: int = rating_count
        ) -> list[Feedback]:
            return simulation.rate_replies(simulation.sample_replies(rating_count))

        summary = evaluate_case(trainer, replies, simulate_ratings, list(PREFERENCES), seeds)
        print(f"{rating_count} thumbs: {summary}", flush=True)


@cli.command("crowds")
def measure_robustness(path: Path, encoder: str = DEFAULT_ENCODER, seeds: int = 2) -> None:
    """Print the AUC under inverted raters, floods and preference changes."""
    trainer = RewardModelTrainer(encoder or None)
    replies = read_replies(path)
    for name, case in CASES.items():
        print(
            f"{name}: {evaluate_case(trainer, replies, case, ROBUSTNESS_PREFERENCES, seeds)}",
            flush=True,
        )


@cli.command("noise")
def measure_noise(path: Path, encoder: str = DEFAULT_ENCODER, tries: int = 50) -> None:
    """Print how often a model that is fitted on random ratings counts as reliable."""
    trainer = RewardModelTrainer(encoder or None)
    simulation = Simulation(read_replies(path), PREFERENCES["exclaims"], np.random.default_rng(0))
    for rating_count in RATING_COUNTS:
        models = (
            trainer.fit(simulation.rate_replies(simulation.sample_replies(rating_count), noise=0.5))
            for _ in range(tries)
        )
        reliable_count = sum(model.is_reliable for model in models)
        print(f"{rating_count} random thumbs: trusted {reliable_count} of {tries}", flush=True)


@dataclass(frozen=True)
class JudgedReply:
    exchange: Exchange
    dialogue: str
    ratings: list[tuple[float, str]]  # score and user

    @property
    def mean_score(self) -> float:
        return fmean(score for score, _ in self.ratings)


def read_judged_replies(path: Path) -> list[JudgedReply]:
    replies = []
    with gzip.open(path, "rt") as lines:
        for row in map(json.loads, lines):
            *history, reply = (Message(**message) for message in row["messages"])
            exchange = Exchange(tuple(history), reply.content, True)
            ratings = [(rating["score"], rating["user"]) for rating in row["ratings"]]
            replies.append(JudgedReply(exchange, row["dialogue"], ratings))
    return replies


def fit_mean_scores(trainer: RewardModelTrainer, replies: Sequence[JudgedReply]) -> RewardModel:
    # The files are sorted by chatbot, which would be detected as preference changes.
    shuffled = [replies[index] for index in np.random.default_rng(0).permutation(len(replies))]
    return trainer.fit([Feedback(reply.exchange, reply.mean_score, "panel") for reply in shuffled])


def compute_spearman(model: RewardModel, replies: Sequence[JudgedReply]) -> float:
    predictions = model.predict([reply.exchange for reply in replies])
    return float(spearmanr(predictions, [reply.mean_score for reply in replies]).statistic)


def summarize_correlations(correlations: Sequence[float]) -> str:
    return (
        f"Spearman {fmean(correlations):.3f}, "
        f"from {min(correlations):.3f} to {max(correlations):.3f}"
    )


@cli.command("people")
def measure_human_ratings(
    train: Path, test: Path | None = None, encoder: str = DEFAULT_ENCODER
) -> None:
    """Spearman with the mean score: on TEST, or else across five folds of TRAIN's dialogues."""
    trainer = RewardModelTrainer(encoder or None)
    replies = read_judged_replies(train)
    if test:
        model = fit_mean_scores(trainer, replies)
        print(f"Spearman {compute_spearman(model, read_judged_replies(test)):.3f}")
        return
    correlations = []
    for rows, test_rows in GroupKFold(5).split(replies, groups=[row.dialogue for row in replies]):
        model = fit_mean_scores(trainer, [replies[row] for row in rows])
        correlations.append(compute_spearman(model, [replies[row] for row in test_rows]))
    print(summarize_correlations(correlations))


@cli.command("draws")
def measure_single_ratings(
    train: Path, test: Path, ratings: int = 256, draws: int = 10, encoder: str = DEFAULT_ENCODER
) -> None:
    """Fit on one person's rating of each of a few of TRAIN's replies, then on shuffled scores."""
    trainer = RewardModelTrainer(encoder or None)
    replies = read_judged_replies(train)
    test_replies = read_judged_replies(test)
    correlations = []
    reliable_count = shuffled_reliable_count = 0
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        feedback = [
            Feedback(reply.exchange, *reply.ratings[rng.integers(len(reply.ratings))])
            for reply in (replies[row] for row in rng.permutation(len(replies))[:ratings])
        ]
        model = trainer.fit(feedback)
        correlations.append(compute_spearman(model, test_replies))
        reliable_count += model.is_reliable
        scores = rng.permutation([rating.score for rating in feedback])
        shuffled = [replace(row, score=score) for row, score in zip(feedback, scores, strict=True)]
        shuffled_reliable_count += trainer.fit(shuffled).is_reliable
    print(
        f"{summarize_correlations(correlations)}. Trusted {reliable_count} of {draws}, "
        f"and {shuffled_reliable_count} with shuffled scores."
    )


if __name__ == "__main__":
    cli()
