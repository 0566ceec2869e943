"""Measure the retrieval policy on a dialogue corpus: recall at 1 of 20, and latency.

    python -m benchmarks.retrieval TRAIN.jsonl.gz TEST.jsonl.gz

A line of either file is {"messages"}, in which the user speaks first.
"""

import gzip
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import get_args

import numpy as np
import typer

from model.config import TrainingConfig
from model.policies.retrieval.building import build_retrieval_policy, iter_exchanges
from model.policies.retrieval.network import find_copied_replies
from model.policies.retrieval.options import Representation, RetrievalOptions
from model.policies.retrieval.policy import RetrievalPolicy
from model.policies.retrieval.renderer import FALLBACK
from model.policies.retrieval.retriever import Retriever
from model.policies.retrieval.vectorizer import History, TextVectorizer
from model.policies.search.ranking import SIMILARITIES
from model.types import Dialogue, Floats, Message, SamplingParams

CHOICE_COUNT = 20
CANDIDATE_COUNT = 100_000
TIMED_DIALOGUE_COUNT = 25


def read_dialogues(path: Path) -> list[Dialogue]:
    """Return the dialogues of `path`, shuffled so that any prefix covers many authors."""
    with gzip.open(path, "rt", encoding="utf-8") as file:
        chats = [
            tuple(Message(**message) for message in json.loads(line)["messages"]) for line in file
        ]
    Random(0).shuffle(chats)
    return [Dialogue(chat, tuple(range(1, len(chat), 2))) for chat in chats]


class RankingTask:
    """Each history with CHOICE_COUNT replies: the true one, then distractors from the test set."""

    def __init__(self, exchanges: Sequence[tuple[History, str]]) -> None:
        self.histories = [history for history, _ in exchanges]
        self.replies = [reply for _, reply in exchanges]
        count = len(exchanges)
        rng = np.random.default_rng(0)
        offsets = np.pad(rng.integers(1, count, (count, CHOICE_COUNT - 1)), ((0, 0), (1, 0)))
        self.choices = (np.arange(count)[:, None] + offsets) % count

    def compute_scores(
        self, vectorizer: TextVectorizer, reply_projection: Floats | None = None
    ) -> list[Floats]:
        """Return one (histories, CHOICE_COUNT) score matrix for each of SIMILARITIES."""
        keys = (((reply,), item) for item, reply in enumerate(self.replies))
        retriever = replace(
            Retriever.build_index(vectorizer, keys), reply_projection=reply_projection
        )
        scores = [retriever.score_keys(history, SIMILARITIES) for history in self.histories]
        return [
            np.stack(
                [row[name][choices] for row, choices in zip(scores, self.choices, strict=True)]
            )
            for name in SIMILARITIES
        ]

    def find_copies(self) -> Floats:
        choice_texts = ([self.replies[item] for item in row] for row in self.choices)
        return np.array(
            list(map(find_copied_replies, choice_texts, self.histories, strict=True)), float
        )


def print_recall(name: str, scores: Sequence[Floats]) -> None:
    """Print recall at 1 for each matrix of `scores`. Tied choices share the credit equally."""
    top_masks = (matrix == matrix.max(1, keepdims=True) for matrix in scores)
    recalls = (f"{np.mean(is_top[:, 0] / is_top.sum(1)):.1%}" for is_top in top_masks)
    print(f"| {name} | {' | '.join(recalls)} |", flush=True)


def enlarge_index(policy: RetrievalPolicy) -> RetrievalPolicy:
    """Return `policy` with CANDIDATE_COUNT numbered copies of its replies and their vectors."""
    retriever = policy.network.retriever
    fallback, *original_replies = policy.replies
    replies = [
        f"{original_replies[index % len(original_replies)]} {index}"
        for index in range(CANDIDATE_COUNT)
    ]
    keys = np.resize(np.asarray(retriever.keys), (CANDIDATE_COUNT, retriever.keys.shape[1]))
    items = FALLBACK + 1 + np.arange(CANDIDATE_COUNT)
    return RetrievalPolicy.from_retriever(
        [fallback, *replies], replace(retriever, keys=keys, items=items)
    )


def measure_latency(policy: RetrievalPolicy, dialogues: Sequence[Dialogue]) -> None:
    """Print the latency from messages to reply text over `dialogues`, with an adapter."""
    adapter = policy.initialize_adapter(TrainingConfig.lora_rank)
    times = []
    for messages, _ in (
        exchange for dialogue in dialogues for exchange in dialogue.iter_exchanges()
    ):
        start_times = np.array([time.process_time(), time.perf_counter()])
        prompt = policy.renderer.render_prompt(messages, policy.context_length)
        policy.sample([(prompt.ids, SamplingParams(8, 0.7))], adapter)
        times.append(1000 * (np.array([time.process_time(), time.perf_counter()]) - start_times))
    for name, latencies in zip(("CPU", "wall-clock"), np.transpose(times), strict=True):
        median, percentile_95 = np.quantile(latencies, [0.5, 0.95])
        print(
            f"{len(latencies)} answers, {name} ms: "
            f"median {median:.1f}, 95th percentile {percentile_95:.1f}"
        )


def main(train: Path, test: Path, indexed: int = 2000, queries: int = 350) -> None:
    """Index `indexed` training dialogues, and rank every reply of `queries` test dialogues."""
    train_dialogues = read_dialogues(train)
    held_out = read_dialogues(test)
    policy = build_retrieval_policy(train_dialogues[:indexed], RetrievalOptions())
    measure_latency(enlarge_index(policy), held_out[-TIMED_DIALOGUE_COUNT:])
    task = RankingTask(list(iter_exchanges(held_out[:queries], policy.options.input_turn_count)))
    print(f"| 1 of {CHOICE_COUNT}, {len(task.replies)} times | {' | '.join(SIMILARITIES)} |")
    texts = [message.content for dialogue in train_dialogues for message in dialogue.messages]
    for name in get_args(Representation):
        print_recall(
            name,
            task.compute_scores(
                TextVectorizer.fit(replace(policy.options, representation=name), texts)
            ),
        )
    projected_scores = task.compute_scores(
        policy.network.retriever.vectorizer, policy.network.retriever.reply_projection
    )
    print_recall("encoder and map", projected_scores)
    is_copy = task.find_copies()
    print_recall(
        "the same without echoes: the default",
        [scores - 100 * is_copy for scores in projected_scores],
    )


if __name__ == "__main__":
    typer.run(main)
