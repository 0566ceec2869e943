"""Offline methods on the poems, speeches and melodies of Yu et al. 2017.

    python -m benchmarks.sequences poems|speeches|melodies DATA [--method seqgan]

It runs `rapport train mle`, then `rapport train METHOD` with its defaults and any unknown options,
and prints one line of JSON. `--method real` scores training sequences instead.

DATA is a directory with quatrains-{train,valid,test}.txt, speeches.txt and
nottingham-melodies.tar.gz. The melodies need `pip install mido`.
"""

import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Annotated, Literal

import numpy as np
import typer
lazy import mido

from benchmarks.offline.commands import (
    FORWARD_UNKNOWN_OPTIONS,
    Result,
    print_result,
    train_sequence_model,
)
from benchmarks.offline.sequence_metrics import (
    Texts,
    compute_diversity,
    compute_held_out_nll,
    generate_samples,
)
from model.text.ngrams import BleuReferences

_MLE_OPTIONS = "--units words --min-count 1 --embedding 64 --hidden 96 --rate 0.01"
_SAMPLE_COUNT = 1000
_SHOWN_SAMPLE_COUNT = 3
_SENTENCE_WORDS = range(5, 31)
_NOTE_SECONDS = 0.4
_NOTE_COUNT = 32

cli = typer.Typer(add_completion=False)


def read_poems(data: Path) -> list[Texts]:
    files = (data / f"quatrains-{name}.txt" for name in ("train", "valid", "test"))
    return [[line.split() for line in path.read_text("utf-8").splitlines()] for path in files]


def read_speeches(data: Path) -> list[Texts]:
    """Return splits of deduplicated sentences, since the file marks no paragraphs."""
    text = (data / "speeches.txt").read_text("utf-8").lower()
    sentences = dict.fromkeys(map(str.strip, re.split(r"(?<=[.?!])", text)))
    tokenized = (re.findall(r"\w+(?:'\w+)?|[,.?!]", sentence) for sentence in sentences)
    return _split_groups([[tokens] for tokens in tokenized if len(tokens) in _SENTENCE_WORDS])


def read_melodies(data: Path) -> list[Texts]:
    """Return splits of 32-pitch sequences, sampled every 0.4 s. No tune spans two splits."""
    tunes = []
    with tarfile.open(data / "nottingham-melodies.tar.gz") as archive:
        for member in sorted(archive, key=lambda entry: entry.name):
            if not (member.name.endswith(".mid") and (file := archive.extractfile(member))):
                continue
            events = list(mido.MidiFile(file=BytesIO(file.read())))
            times = np.cumsum([event.time for event in events])
            onset_indices = [
                index
                for index, event in enumerate(events)
                if event.type == "note_on" and event.velocity
            ]
            if not onset_indices:
                continue
            sample_times = np.arange(times[onset_indices[0]], times[-1], _NOTE_SECONDS)
            latest_onsets = np.searchsorted(times[onset_indices], sample_times + 1e-6) - 1
            pitches = [str(events[onset_indices[index]].note) for index in latest_onsets]
            starts = range(0, len(pitches) - _NOTE_COUNT + 1, _NOTE_COUNT)
            tunes.append([pitches[index : index + _NOTE_COUNT] for index in starts])
    return _split_groups(tunes)


def _split_groups(groups: list[Texts]) -> list[Texts]:
    Random(0).shuffle(groups)
    holdout_size = len(groups) // 10
    parts = (
        groups[2 * holdout_size :],
        groups[:holdout_size],
        groups[holdout_size : 2 * holdout_size],
    )
    return [[tokens for group in part for tokens in group] for part in parts]


@dataclass(frozen=True)
class Task:
    read_splits: Callable[[Path], list[Texts]]
    bleu_orders: tuple[int, ...]
    epochs: int


_TASKS = {
    "poems": Task(read_poems, (2,), 8),
    "speeches": Task(read_speeches, (3, 4), 12),
    "melodies": Task(read_melodies, (4,), 20),
}


@cli.command(context_settings=FORWARD_UNKNOWN_OPTIONS)
def main(
    context: typer.Context,
    name: Literal["poems", "speeches", "melodies"],
    data: Path,
    method: str = "seqgan",
    seed: int = 1,
    start_seed: Annotated[
        int | None, typer.Option(description="Of MLE. By default --seed.")
    ] = None,
    temperature: Annotated[float, typer.Option(ge=0.01, description="Of the samples.")] = 1,
    checkpoints: Annotated[
        Path | None, typer.Option(description="A directory that caches each pretrained model.")
    ] = None,
) -> None:
    task = _TASKS[name]
    start_seed = seed if start_seed is None else start_seed
    train_texts, _, test_texts = task.read_splits(data)
    result: Result = {}
    if method == "real":
        samples = Random(0).sample(train_texts, min(_SAMPLE_COUNT, len(train_texts)))
    else:
        policy, result = train_sequence_model(
            train_texts,
            [*_MLE_OPTIONS.split(), "--epochs", task.epochs, "--seed", start_seed],
            method,
            ["--seed", seed, *context.args],
            checkpoints and checkpoints / f"{name}-{start_seed}",
        )
        samples = generate_samples(policy, _SAMPLE_COUNT, temperature)
        result["held_out_nll"] = compute_held_out_nll(policy, test_texts, temperature)
    for order in task.bleu_orders:
        references = BleuReferences(test_texts, order)
        result[f"bleu_{order}"] = fmean(map(references.compute_bleu, samples))
    result |= compute_diversity(samples, task.bleu_orders[0])
    result["shown"] = list(map(" ".join, samples[:_SHOWN_SAMPLE_COUNT]))
    header = {"task": name, "method": method, "seed": seed, "temperature": temperature}
    print_result(result | header)


if __name__ == "__main__":
    cli()
