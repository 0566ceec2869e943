"""Measure whether simulated thumbs teach the generator to answer from a passage, on a real server.

    python -m benchmarks.grounded_answers TASK_DIRECTORY

TASK_DIRECTORY and the simulated users are those of `benchmarks.answers`. Each version is measured
on the next batch of traffic, which it has not seen, and only on the replies whose generator was
given a passage with the expected answer.
"""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path
from random import Random

import typer
from sqlalchemy import select

from app.demo.simulation import AccuracyReport, LabelledReply, SimulatedUsers, run_training_round
from app.settings import Settings
from app.store.opening import open_store
from app.store.tables import Reply
from benchmarks.answers import USER_COUNT, Options, load_questions, print_report, run_command
from model.policies.selector.excerpts import split_sentences
from model.policies.transformer.rag_prompt import get_passage
from model.text.ngrams import compute_ngram_overlap
from model.text.words import tokenize_words
from tests.support.scratch_service import SMALL_MODEL, start_scratch_service

PASTED_FRACTION = 0.8  # of the passage's word bigrams


def load_passages(data_directory: Path) -> dict[str, str]:
    """Return each reply's passage by its id. A citation has the whole chunk, which is longer."""
    database, _ = open_store(Settings(data_dir=data_directory, model="none"))
    with closing(database), database.read() as session:
        return {reply.id: get_passage(reply.history) for reply in session.scalars(select(Reply))}


def classify_reply(reply: LabelledReply, passage: str) -> str:
    if reply.source != "generated":
        return "replaced by the excerpt"
    if not reply.is_correct_answer:
        return "wrong or too long"
    overlap = compute_ngram_overlap(tokenize_words(passage), tokenize_words(reply.text), 2)
    if overlap < PASTED_FRACTION:
        return "generated and correct"
    return "pasted" if len(split_sentences(passage)) > 1 else "pasted the only sentence"


def print_outcomes(report: AccuracyReport, data_directory: Path) -> None:
    print_report("Traffic, with exploration", report)
    passages = load_passages(data_directory)
    replies = [
        row for row in report.replies if replace(row, text=passages[row.reply_id]).is_correct_answer
    ]
    for version in sorted({reply.version for reply in replies}):  # a canary serves only a part
        counts = Counter(
            classify_reply(reply, passages[reply.reply_id])
            for reply in replies
            if reply.version == version
        )
        rates = (f"{count / counts.total():.1%} {name}" for name, count in sorted(counts.items()))
        print(f"Version {version}, {counts.total()} right passages: {', '.join(rates)}", flush=True)


def run_benchmark(
    task_directory: Path,
    model: str = SMALL_MODEL,
    rounds: int = 3,
    questions_per_round: int = 250,
    seed: int = 0,
) -> None:
    options = Options(model=model)
    rng = Random(seed)
    questions = load_questions(task_directory / "traffic.jsonl")
    rng.shuffle(questions)
    batches = batched(questions, questions_per_round, strict=False)
    with start_scratch_service(model, answer_mode="generate", round_interval_seconds=0) as service:
        run_command(service, options, "knowledge", "add", task_directory / "knowledge")
        users = SimulatedUsers(service.client, rng, USER_COUNT, options.noise)
        report = users.ask_questions(next(batches), learn=True)
        print_outcomes(report, service.data_directory)
        for batch in islice(batches, rounds):
            users.rate_replies(report.replies)
            result = run_training_round(service.admin)
            print(f"Round {result['id']}: {result['outcome']}. {result['reason']}", flush=True)
            for check in result["checks"]:
                print(f"  {check['name']}: {check['detail']}", flush=True)
            report = users.ask_questions(batch, learn=True)
            print_outcomes(report, service.data_directory)


if __name__ == "__main__":
    typer.run(run_benchmark)
