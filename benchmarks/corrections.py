"""Measure which questions an approved correction answers before any round, in process.

    python -m benchmarks.corrections

The facts, their paraphrases and the similar questions about something else are model-written.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import typer

from model.policies.selector.encoders import ENGLISH_ENCODER, SearchEncoder, load_search_encoder
from model.policies.selector.index import SearchIndex
from model.policies.selector.policy import select
from model.policies.selector.types import Item
from model.policies.selector.weights import SelectorWeights
from model.types import Message

FACTS_FILE = Path(__file__).with_name("correction_facts.jsonl")


@dataclass(frozen=True)
class Fact:
    question: str
    correction: str
    paraphrases: list[str]
    other_questions: list[str]


def build_index(encoder: SearchEncoder | None, facts: list[Fact]) -> SearchIndex:
    index = SearchIndex(encoder)
    for fact in facts:
        index.upsert(Item(fact.question, "answer", fact.correction, questions=(fact.question,)))
    return index


def compute_probabilities(
    index: SearchIndex, question: str, temperature: float
) -> dict[str, float]:
    """Return the probability that each answer is the reply to `question`, by item id."""
    history = [Message("user", question)]
    selection = select(index, history, SelectorWeights(), temperature, np.random.default_rng(0))
    return {candidate.item_id: candidate.probability for candidate in selection.candidates}


def print_rates(
    label: str, cases: list[tuple[Fact, SearchIndex]], temperature: float, *, verbose: bool
) -> None:
    """Print the expected fractions of paraphrases, and of other questions, that get an answer."""
    paraphrase_rates = {
        question: compute_probabilities(index, question, temperature).get(fact.question, 0.0)
        for fact, index in cases
        for question in fact.paraphrases
    }
    other_rates = {
        question: sum(compute_probabilities(index, question, temperature).values())
        for fact, index in cases
        for question in fact.other_questions
    }
    print(
        f"{label}, temperature {temperature}: answers "
        f"{np.mean(list(paraphrase_rates.values())):.1%} of {len(paraphrase_rates)} paraphrases, "
        f"{np.mean(list(other_rates.values())):.1%} of {len(other_rates)} other questions"
    )
    if verbose:
        print("  missed:", [question for question, rate in paraphrase_rates.items() if rate < 0.5])
        print(
            "  false matches:", [question for question, rate in other_rates.items() if rate > 0.5]
        )


def main(facts_file: Path = FACTS_FILE, temperature: float = 0.7, *, verbose: bool = False) -> None:
    encoder = load_search_encoder(ENGLISH_ENCODER)
    if encoder is None:
        raise SystemExit(f"The encoder {ENGLISH_ENCODER} failed to load.")
    facts = [Fact(**json.loads(line)) for line in facts_file.read_text().splitlines()]
    separate_cases = [(fact, build_index(encoder, [fact])) for fact in facts]
    print_rates("Each correction alone", separate_cases, temperature, verbose=verbose)
    shared_index = build_index(encoder, facts)
    shared_cases = [(fact, shared_index) for fact in facts]
    print_rates(f"All {len(facts)} together", shared_cases, temperature, verbose=verbose)


if __name__ == "__main__":
    typer.run(main)
