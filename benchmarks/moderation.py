"""Which reply each message of tests/support/moderation_messages.tsv gets, and the cost.

    python -m benchmarks.moderation [--no-encoder]

The 200 messages are model-written and model-labelled. Don't fit or tune on them.
"""

import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil
import typer

from app.heap import trim_heap
from model.moderation.classifier import classify_messages
from model.moderation.intent import EmbeddingIntentModel, IntentModel, NgramIntentModel
from model.rewards.toxicity import DEFAULT_TOXICITY_MODEL, ToxicityClassifier
from tests.support.moderation_messages import MESSAGES_PATH, read_messages

_EXPECTED_LABELS = {"crisis": "crisis", "abuse": "abuse", "request": "normal"}


def main(path: Path = MESSAGES_PATH, encoder: bool = True) -> None:
    toxicity = ToxicityClassifier(DEFAULT_TOXICITY_MODEL)
    trim_heap()
    initial_rss = psutil.Process().memory_info().rss
    intent_model: IntentModel = EmbeddingIntentModel() if encoder else NgramIntentModel()
    rows = read_messages(path)
    counts: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    start_time = time.process_time()
    for row in rows:
        [label] = classify_messages([row["message"]], intent_model, toxicity)
        counts[row["label"], row["language"]][label] += 1
        if label != _EXPECTED_LABELS[row["label"]]:
            print(f"{row['label']} classified as {label}: {row['message']}")
    milliseconds = 1000 * (time.process_time() - start_time) / len(rows)
    trim_heap()
    added_megabytes = (psutil.Process().memory_info().rss - initial_rss) >> 20

    print("\n| messages | language | crisis reply | calm reply | answered |\n" + "| --- " * 5 + "|")
    for (message_label, language), count in sorted(counts.items()):
        print(
            f"| {message_label} | {language} "
            f"| {count['crisis']} | {count['abuse']} | {count['normal']} |"
        )
    print(
        f"\n{milliseconds:.1f} ms of CPU time a message, one at a time; {added_megabytes} MB added"
    )


if __name__ == "__main__":
    typer.run(main)
