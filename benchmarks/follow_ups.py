r"""Measure how many follow-up questions cite the right passage of real documentation, in process.

    python -m benchmarks.follow_ups benchmarks/conversations_npm.jsonl \
        "$(npm root -g)/npm/docs/content"

The conversations are model-written and model-labelled. A passage is right if it contains one of
the `expected` spans. Tune on conversations_cargo.jsonl, which asks about the Cargo Book's guide
and reference (`rustup doc --cargo --path`), and keep conversations_npm.jsonl for testing.
"""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from app.knowledge.index import KnowledgeIndex
from app.knowledge.ingestion import add_documents
from benchmarks.knowledge_base import open_knowledge_base, read_documents
from model.policies.selector.index import SearchIndex
from model.policies.selector.policy import select
from model.policies.selector.weights import SelectorWeights
from model.types import Message


class Conversation(NamedTuple):
    question: str
    follow_up: str
    expected: list[str]


def find_expected_ids(index: SearchIndex, conversation: Conversation) -> set[str]:
    expected_ids = {
        item.id
        for item in filter(None, map(index.get_item, index.item_ids))
        if any(span in " ".join(item.text.split()) for span in conversation.expected)
    }
    if not expected_ids:
        raise SystemExit(f"No passage contains any of {conversation.expected}.")
    return expected_ids


def grade_follow_up(index: SearchIndex, conversation: Conversation) -> str:
    history = [Message("user", conversation.question), Message("user", conversation.follow_up)]
    choice = select(index, history, SelectorWeights(), 0, np.random.default_rng(0)).choice
    expected_ids = find_expected_ids(index, conversation)
    if choice is None:
        return "fallback"
    return "right passage" if choice.item_id in expected_ids else "other passage"


def main(
    conversations_file: Path, directories: list[Path], data_directory: Path | None = None
) -> None:
    """A `data_directory` keeps the embeddings for the next run."""
    lines = conversations_file.read_text(encoding="utf-8").splitlines()
    conversations = [Conversation(**json.loads(line)) for line in lines]
    with open_knowledge_base(data_directory) as (database, settings):
        add_documents(database, settings, read_documents(database, directories))
        index = KnowledgeIndex(database, settings).refresh().search_index
    outcomes = Counter(grade_follow_up(index, conversation) for conversation in conversations)
    print(f"{len(conversations)} follow-ups over {len(index)} passages")
    for outcome, count in outcomes.most_common():
        print(f"{outcome}: {count} ({count / len(conversations):.0%})")


if __name__ == "__main__":
    typer.run(main)
