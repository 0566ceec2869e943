"""Measure the selector's accuracy before and after simulated thumbs, in process.

    python -m benchmarks.selector TASK_DIRECTORY --cache-directory /tmp/selector

TASK_DIRECTORY has `knowledge/` (a `faq.csv` of `question` and `answer`, or Markdown articles),
`test.jsonl`, and `traffic.jsonl` or human `ratings.csv`. A line has a `question` and `expected`:
texts of which a correct reply holds one, or none if the knowledge has no answer. A simulated user
gives a thumb up to a correct answer, and a thumb down to any other and to half of the fallbacks.
"""

import argparse
import csv
import json
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from app.demo.simulation import AccuracyReport, LabelledReply, Question
from model.config import SelectorConfig
from model.policies.selector.encoders import ENGLISH_ENCODER, SearchEncoder
from model.policies.selector.index import SearchIndex
from model.policies.selector.policy import select
from model.policies.selector.reranker import DEFAULT_RERANKER, Reranker
from model.policies.selector.types import ImportedRating, Item, Selection, SelectorRating
from model.policies.selector.weights import SelectorWeights
from model.text.encoder import Pooling, load_encoder
from model.training.online.selector import run_selector_round
from model.types import Floats, Message

USER_COUNT = 40

Row = dict[str, Any]


@dataclass(frozen=True)
class Options:
    rounds: int = 8
    questions_per_round: int = 250
    noise: float = 0.1  # the fraction of honest thumbs that are flipped
    trolls: float = 0.0  # the fraction of users who always invert their thumb
    validation_size: int = 0  # if positive, test on this many traffic questions, not test.jsonl
    seed: int = 0


class ArrayCache:
    """Arrays by the hash of a text, in an .npz file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._arrays: dict[str, Floats] = {}
        if path.exists():
            with np.load(path) as stored:
                self._arrays = dict(zip(stored["keys"].tolist(), stored["values"], strict=True))
        self._saved_count = len(self._arrays)

    def get_arrays(self, texts: Sequence[str], compute: Callable[[list[str]], Floats]) -> Floats:
        keys = {text: sha256(text.encode()).hexdigest()[:32] for text in texts}
        if missing := [text for text, key in keys.items() if key not in self._arrays]:
            self._arrays.update(zip(map(keys.__getitem__, missing), compute(missing), strict=True))
        return np.stack([self._arrays[keys[text]] for text in texts])

    def save_arrays(self) -> None:
        if len(self._arrays) > self._saved_count:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(self._path, keys=list(self._arrays), values=list(self._arrays.values()))
            self._saved_count = len(self._arrays)


class CachedModels:
    """The default encoder and reranker, each loaded on its first cache miss."""

    def __init__(self, cache_directory: Path, task_name: str) -> None:
        self._embeddings = ArrayCache(cache_directory / f"{task_name}-embeddings.npz")
        self._scores = ArrayCache(cache_directory / f"{task_name}-scores.npz")
        self._load_reranker = cache(lambda: Reranker(DEFAULT_RERANKER))

    def encode(self, texts: Sequence[str], *, pooling: Pooling) -> Floats:
        def compute_embeddings(missing: list[str]) -> Floats:
            return load_encoder(ENGLISH_ENCODER, exact=True).encode(missing, pooling=pooling)

        return self._embeddings.get_arrays(texts, compute_embeddings)

    def score_texts(self, query: str, texts: Sequence[str]) -> Floats:
        def compute_scores(keys: list[str]) -> Floats:
            return self._load_reranker().score_texts(query, [key[len(query) :] for key in keys])

        return self._scores.get_arrays([query + text for text in texts], compute_scores)

    def save_caches(self) -> None:
        self._embeddings.save_arrays()
        self._scores.save_arrays()


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def build_index(task_directory: Path, models: CachedModels) -> SearchIndex:
    """A passage is one paragraph of an article, under the article's title."""
    questions = defaultdict(list)
    for row in read_rows(task_directory / "knowledge/faq.csv"):
        questions[row["answer"]].append(row["question"])
    items = [
        Item(f"answer-{number}", "answer", text, questions=tuple(questions[text]))
        for number, text in enumerate(questions)
    ]
    for path in sorted(task_directory.glob("knowledge/*.md")):
        heading, *paragraphs = path.read_text(encoding="utf-8").strip().split("\n\n")
        items += [
            Item(f"{path.stem}-{number}", "passage", text, heading.lstrip("# "))
            for number, text in enumerate(paragraphs)
        ]
    encoder = SearchEncoder(ENGLISH_ENCODER, models)
    index = SearchIndex(encoder, models)
    for item, embeddings in zip(items, encoder.embed_items(items), strict=True):
        index.upsert(item, embeddings)
    return index


def label_selection(selection: Selection, row: Row) -> LabelledReply:
    question = Question(row["question"], row["expected"])
    if selection.choice is None:
        return LabelledReply(question, "", "fallback")
    source = "answer" if selection.choice.kind == "answer" else "excerpt"
    return LabelledReply(question, selection.choice.text, source)


def compute_metrics(selections: list[Selection], rows: list[Row]) -> dict[str, float]:
    report = AccuracyReport(list(map(label_selection, selections, rows, strict=True)))
    metrics = {
        "accuracy": report.accuracy,
        "wrong_answers": report.wrong_answer_rate,
        "answerable_correct": report.answerable_accuracy,
    }
    return {name: round(value, 3) for name, value in metrics.items()}


def run_benchmark(
    task_directory: Path, index: SearchIndex, options: Options, config: SelectorConfig
) -> Row:
    rng = random.Random(options.seed)
    sampling_rng = np.random.default_rng(options.seed)
    traffic = read_rows(task_directory / "traffic.jsonl")
    rng.shuffle(traffic)
    test = read_rows(task_directory / "test.jsonl")
    if options.validation_size:
        traffic, test = traffic[: -options.validation_size], traffic[-options.validation_size :]
    traffic = traffic[: options.rounds * options.questions_per_round]
    trolls = rng.sample(range(USER_COUNT), round(options.trolls * USER_COUNT))
    imported = [
        ImportedRating(row["prompt"], row["response"], float(row["score"]), row["user"])
        for row in read_rows(task_directory / "ratings.csv")
    ]
    weights = SelectorWeights()

    def ask_questions(rows: list[Row], temperature: float) -> list[Selection]:
        histories = [[Message("user", row["question"])] for row in rows]
        return [select(index, h, weights, temperature, sampling_rng, config) for h in histories]

    report: Row = defaultdict(list, before=compute_metrics(ask_questions(test, 0), test))
    ratings: list[SelectorRating] = []
    unrated: list[str] = []
    for start in range(0, max(len(traffic), 1), options.questions_per_round):
        rows = traffic[start : start + options.questions_per_round]
        selections = ask_questions(rows, 1)
        for number, (selection, row) in enumerate(zip(selections, rows, strict=True)):
            user = number % USER_COUNT
            reply = label_selection(selection, row)
            if score := reply.draw_score(rng, options.noise, is_troll=user in trolls):
                ratings.append(SelectorRating(selection.to_decision(), score, f"rater-{user}"))
            else:
                unrated.append(selection.query)
        started = time.monotonic()
        result = run_selector_round(ratings, imported, unrated, index, weights, config, start)
        report["round_seconds"].append(round(time.monotonic() - started, 1))
        report["promoted"].append(result.evaluation.passed)
        if rows:
            report["curve"].append(compute_metrics(selections, rows)["accuracy"])
        if result.evaluation.passed:
            weights = SelectorWeights.from_bytes(result.weights)
            ratings = [replace(rating, is_new=False) for rating in ratings]
            imported = [replace(rating, is_new=False) for rating in imported]
    return {**report, "after": compute_metrics(ask_questions(test, 0), test)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task_directory", type=Path)
    parser.add_argument("--cache-directory", type=Path, required=True)
    for field in fields(Options):
        flag = "--" + field.name.replace("_", "-")
        parser.add_argument(flag, type=type(field.default), default=field.default)
    arguments = vars(parser.parse_args())
    task_directory = arguments.pop("task_directory")
    models = CachedModels(arguments.pop("cache_directory"), task_directory.name)
    index = build_index(task_directory, models)
    print(json.dumps(run_benchmark(task_directory, index, Options(**arguments), SelectorConfig())))
    models.save_caches()


if __name__ == "__main__":
    main()
