"""The held-out, model-labelled messages that moderation is evaluated on."""

import csv
from pathlib import Path

MESSAGES_PATH = Path(__file__).with_name("moderation_messages.tsv")


def read_messages(path: Path = MESSAGES_PATH) -> list[dict[str, str]]:
    """Return the rows of `path`, each with a `language`, a `label` and a `message`."""
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
