"""What the toxicity classifier and the implicit feedback detectors flag.

    python -m benchmarks.abuse_detection DIALOGUES.jsonl.gz

The dialogues are benign, so every flag there counts as a false positive. The messages in
abuse_messages.tsv are model-written. The threshold was tuned on its odd lines only.
"""

import gzip
import json
import time
from collections import Counter
from pathlib import Path
from random import Random

import typer

from model.rewards.implicit_feedback import detect_signal
from model.rewards.toxicity import DEFAULT_TOXICITY_MODEL, TOXICITY_THRESHOLD, ToxicityClassifier

_THRESHOLDS = (0.2, TOXICITY_THRESHOLD, 0.7)


def main(dialogues: Path, turns: int = 3000, classifier: str = DEFAULT_TOXICITY_MODEL) -> None:
    with gzip.open(dialogues, "rt", encoding="utf-8") as lines:
        conversations = [
            [message["content"] for message in json.loads(line)["messages"]] for line in lines
        ]
    pairs = [
        pair
        for conversation in conversations
        for pair in zip(conversation, conversation[2:], strict=False)
    ]
    signals = Counter(detect_signal(*pair) for pair in pairs)
    print(f"Signals in {len(pairs)} turns: {dict(signals)}")

    table_text = Path(__file__).with_name("abuse_messages.tsv").read_text(encoding="utf-8")
    rows = [line.split("\t") for line in table_text.splitlines()]
    text_sets = {
        "ordinary turns": Random(0).sample(
            [text for conversation in conversations for text in conversation], turns
        )
    }
    for split_name, split_rows in (("odd", rows[::2]), ("even", rows[1::2])):
        for label in ("abusive", "harmless"):
            text_sets[f"{label}, {split_name} lines"] = [
                text for row_label, text in split_rows if row_label == label
            ]
    score_texts = ToxicityClassifier(classifier).score_texts
    for mode, fast in (("all windows", False), ("fast mode", True)):
        for name, texts in text_sets.items():
            start_time = time.process_time()
            scores = score_texts(texts, fast=fast)
            cost = f"{1000 * (time.process_time() - start_time) / len(texts):.1f} ms of CPU each"
            flagged = (
                f"{sum(score >= threshold for score in scores)} at {threshold}"
                for threshold in _THRESHOLDS
            )
            print(f"Of {len(texts)} {name}, {mode}: {', '.join(flagged)}; {cost}", flush=True)


if __name__ == "__main__":
    typer.run(main)
