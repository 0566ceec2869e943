"""The synthetic task of Yu et al. 2017: learn a random LSTM from 10,000 of its samples.

    python -m benchmarks.oracle --oracle oracle.npz --method seqgan --seed 3 --samples-out ids.txt

It runs `rapport train mle`, then `rapport train METHOD` with its defaults and any unknown options,
and prints one line of JSON. The oracle only scores the result.
"""

import json
from pathlib import Path
from statistics import fmean
from typing import Annotated

import torch
import typer

from benchmarks.offline.commands import FORWARD_UNKNOWN_OPTIONS, print_result, train_sequence_model
from benchmarks.offline.oracle_lstm import Oracle
from benchmarks.offline.sequence_metrics import (
    compute_diversity,
    compute_held_out_nll,
    generate_samples,
)
from model.text.ngrams import BleuReferences

# The paper's generator, with one token for each of the oracle's.
_MLE_OPTIONS = (
    "--units words --vocabulary 6000 --min-count 1 --embedding 32 --hidden 32 --dropout 0 "
    "--rate 0.01"
)
_MLE_EPOCHS = 16
_EARLY_STOPPING_MLE_EPOCHS = 8
_TRAIN_COUNT = 10_000
_TEST_COUNT = 500
_BLEU_ORDER = 3  # as in the default reward
_DEFAULT_POLICY_STEPS = 400  # if only --head-start is given

cli = typer.Typer(add_completion=False)


def load_oracle_samples(oracle: Oracle, seed: int, cache_directory: Path | None) -> list[list[int]]:
    """Return the training sequences, followed by the test sequences."""
    cache_path = cache_directory and cache_directory / f"oracle-{seed}.json"
    if cache_path and cache_path.exists():
        return list(json.loads(cache_path.read_text()))
    sequences: list[list[int]] = oracle.sample(_TRAIN_COUNT + _TEST_COUNT, seed).tolist()
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps(sequences))
    return sequences


@cli.command(context_settings=FORWARD_UNKNOWN_OPTIONS)
def main(
    context: typer.Context,
    oracle: Annotated[Path, typer.Option(exists=True, dir_okay=False)],
    method: Annotated[
        str,
        typer.Option(
            description="A `rapport train` command, or scheduled-sampling, pg-bleu, "
            "seqgan-whole or seqgan-taught."
        ),
    ],
    seed: int = 3,
    start_seed: Annotated[
        int | None, typer.Option(description="Of the data and of MLE. By default --seed.")
    ] = None,
    early_stopping: Annotated[
        bool, typer.Option(description="Stop MLE on held-out data, which the paper does not do.")
    ] = False,
    samples_out: Path | None = None,
    sample_count: Annotated[int, typer.Option("--samples", ge=2)] = 2000,
    temperature: Annotated[float, typer.Option(ge=0.01, description="Of the samples.")] = 1,
    steps: Annotated[
        int | None, typer.Option(ge=1, description="Steps after --head-start, if that is given.")
    ] = None,
    warmup_steps: Annotated[
        int | None, typer.Option("--head-start", ge=0, description="Discriminator-only steps.")
    ] = None,
    checkpoints: Annotated[
        Path | None, typer.Option(description="A directory that caches each pretrained model.")
    ] = None,
) -> None:
    start_seed = seed if start_seed is None else start_seed
    method_arguments = ["--seed", seed, *context.args]
    if warmup_steps is not None:
        steps = warmup_steps + (steps or _DEFAULT_POLICY_STEPS)
        method_arguments += ["--head-start", str(warmup_steps / steps)]
    if steps:
        method_arguments += ["--steps", steps]
    oracle_model = Oracle(oracle)
    sequences = load_oracle_samples(oracle_model, start_seed, checkpoints)
    train_sequences = sequences[:_TRAIN_COUNT]
    epochs = _EARLY_STOPPING_MLE_EPOCHS if early_stopping else _MLE_EPOCHS
    policy, result = train_sequence_model(
        train_sequences,
        [*_MLE_OPTIONS.split(), "--epochs", epochs, "--seed", start_seed],
        method,
        method_arguments,
        checkpoints and checkpoints / f"oracle-{start_seed}-{epochs}",
        use_early_stopping=early_stopping,
    )

    samples = generate_samples(policy, sample_count, temperature)
    if samples_out:
        samples_out.write_text("".join(" ".join(tokens) + "\n" for tokens in samples))
    sample_ids = [list(map(int, tokens)) for tokens in samples]
    references = BleuReferences(train_sequences, _BLEU_ORDER)
    metrics = {
        "oracle_nll": oracle_model.compute_nll(torch.tensor(sample_ids)),
        "held_out_nll": compute_held_out_nll(policy, sequences[_TRAIN_COUNT:], temperature),
        f"bleu_{_BLEU_ORDER}": fmean(map(references.compute_bleu, sample_ids)),
    }
    header = {"task": "oracle", "method": method, "seed": seed, "temperature": temperature}
    print_result(result | header | metrics | compute_diversity(samples, 2))


if __name__ == "__main__":
    cli()
