"""How far the 8-bit encoders are from their 16-bit forms, and the CPU time of a call.

    python -m benchmarks.encoders TASK_DIRECTORY

TASK_DIRECTORY is one of `benchmarks.answers` that has documents. Its questions are searched, and
they are scored for toxicity along with tests/support/moderation_messages.tsv.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.answers import load_questions
from model.policies.selector.encoders import ENGLISH_ENCODER
from model.policies.selector.excerpts import extract_excerpts
from model.policies.selector.reranker import DEFAULT_RERANKER, Reranker
from model.rewards.toxicity import DEFAULT_TOXICITY_MODEL, TOXICITY_THRESHOLD, ToxicityClassifier
from model.text.encoder import SentenceEncoder
from tests.support.moderation_messages import MESSAGES_PATH, read_messages

_RERANK_COUNT = 4


def time_calls[Input](call: Callable[[Input], object], inputs: Sequence[Input]) -> str:
    start_time = time.process_time()
    for value in inputs:
        call(value)
    return f"{1000 * (time.process_time() - start_time) / len(inputs):.1f} ms a call"


def format_agreement(actual: np.ndarray, expected: np.ndarray) -> str:
    return f"{np.sum(actual == expected)} of {len(expected)}"


def compare_toxicity(messages: list[str]) -> None:
    toxicity = ToxicityClassifier(DEFAULT_TOXICITY_MODEL)
    exact_toxicity = ToxicityClassifier(DEFAULT_TOXICITY_MODEL, exact=True)
    duration = time_calls(lambda text: toxicity.score_texts([text]), messages)
    scores, expected = (np.array(m.score_texts(messages)) for m in (toxicity, exact_toxicity))
    agreement = format_agreement(scores >= TOXICITY_THRESHOLD, expected >= TOXICITY_THRESHOLD)
    error = np.abs(scores - expected).max()
    print(f"toxicity: {duration}; same flag for {agreement}; largest change {error:.3f}")


def compare_search(questions: list[str], excerpts: list[str]) -> None:
    """The excerpts' vectors have 16-bit weights on both sides, as if an earlier run stored them."""
    encoder = SentenceEncoder(ENGLISH_ENCODER)
    exact_encoder = SentenceEncoder(ENGLISH_ENCODER, exact=True)
    duration = time_calls(lambda text: encoder.encode([text]), questions)
    vectors, expected = (m.encode(questions) for m in (encoder, exact_encoder))
    stored = exact_encoder.encode(excerpts)
    agreement = format_agreement((vectors @ stored.T).argmax(1), (expected @ stored.T).argmax(1))
    cosine = (vectors * expected).sum(1).min()
    print(f"search: {duration}; same nearest excerpt for {agreement}; lowest cosine {cosine:.5f}")

    nearest = np.argsort(-expected @ stored.T)[:, :_RERANK_COUNT]
    texts = {q: [excerpts[row] for row in rows] for q, rows in zip(questions, nearest, strict=True)}

    def rerank_excerpts(reranker: Reranker, question: str) -> np.ndarray:
        return reranker.score_texts(question, texts[question])

    rerankers = Reranker(DEFAULT_RERANKER), Reranker(DEFAULT_RERANKER, exact=True)
    duration = time_calls(partial(rerank_excerpts, rerankers[0]), questions)
    scores, expected = (np.array([rerank_excerpts(m, q) for q in questions]) for m in rerankers)
    agreement = format_agreement(scores.argmax(1), expected.argmax(1))
    error = np.abs(scores - expected).max()
    print(f"reranker: {duration}; same best excerpt for {agreement}; largest change {error:.3f}")


def main(task_directory: Path, question_count: int = 100) -> None:
    rows = load_questions(task_directory / "test.jsonl")[:question_count]
    questions = [row.text for row in rows]
    compare_toxicity([row["message"] for row in read_messages(MESSAGES_PATH)] + questions)
    excerpts = [
        excerpt.text
        for path in sorted(task_directory.glob("knowledge/*.md"))
        for excerpt in extract_excerpts(path.read_text("utf-8"), lambda _: 0)
    ]
    compare_search(questions, excerpts)


if __name__ == "__main__":
    typer.run(main)
