"""`rapport train mle`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from app.cli.importing import ColumnOption, ScaleOption, SkipBadRowsOption
from app.cli.terminal import exit_with_error
from app.cli.train.options import (
    DataOption,
    FromOption,
    MinutesOption,
    PromoteOption,
    SeedOption,
    drop_unset_options,
)
from model.policies.seq2seq.architecture import BridgeType, CellType, EncoderDirection
lazy from app.cli.train.job import open_job, publish_and_print
lazy from app.training.offline.sft import SftConfig, run_sft


def _make_model_option(flag: str, **arguments: Any) -> Any:
    return typer.Option(flag, rich_help_panel="A new seq2seq model", **arguments)


def train_sft(
    data_paths: DataOption,
    policy_kind: Annotated[
        Literal["transformer", "seq2seq"] | None,
        typer.Option(
            "--policy",
            description="By default the transformer, or seq2seq for plain text or its options.",
        ),
    ] = None,
    start_version: FromOption = None,
    promote: PromoteOption = False,
    validation_paths: Annotated[
        list[Path] | None,
        typer.Option(
            "--valid",
            exists=True,
            dir_okay=False,
            description="Validation data. By default a tenth of --data.",
        ),
    ] = None,
    max_minutes: MinutesOption = 20,
    epochs: Annotated[
        int | None, typer.Option("--epochs", ge=1, description="The maximum number of epochs.")
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option("--rate", ge=1e-9, description="The peak learning rate.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option("--batch", ge=1, description="Replies per step.")
    ] = None,
    scheduled_sampling: Annotated[
        float,
        typer.Option(
            "--scheduled-sampling",
            ge=0,
            le=1,
            description="The fraction of input tokens that are sampled, at the end of the run.",
        ),
    ] = 0,
    train_backward_model: Annotated[
        bool, typer.Option("--backward", description="Also train a seq2seq bot's backward model.")
    ] = False,
    seed: SeedOption = 0,
    column: ColumnOption = None,
    scale: ScaleOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
    cell_type: Annotated[CellType | None, _make_model_option("--cell")] = None,
    encoder_direction: Annotated[EncoderDirection | None, _make_model_option("--encoder")] = None,
    is_hierarchical: Annotated[bool | None, _make_model_option("--hierarchical/--flat")] = None,
    bridge_type: Annotated[BridgeType | None, _make_model_option("--hand-over")] = None,
    use_attention: Annotated[bool | None, _make_model_option("--attention/--no-attention")] = None,
    embedding_size: Annotated[int | None, _make_model_option("--embedding", ge=1, le=4096)] = None,
    hidden_size: Annotated[int | None, _make_model_option("--hidden", ge=2, le=8192)] = None,
    dropout: Annotated[float | None, _make_model_option("--dropout", ge=0, le=0.9)] = None,
    history_turns: Annotated[int | None, _make_model_option("--history-turns", ge=1, le=64)] = None,
    token_units: Annotated[
        Literal["subwords", "words"] | None, _make_model_option("--units")
    ] = None,
    vocabulary_size: Annotated[
        int | None,
        _make_model_option("--vocabulary", ge=8, description="The maximum vocabulary size."),
    ] = None,
    min_count: Annotated[
        int | None, _make_model_option("--min-count", ge=1, description="Rarer words are unknown.")
    ] = None,
    vector_method: Annotated[
        Literal["cbow", "skip-gram"] | None, _make_model_option("--vectors")
    ] = None,
) -> None:
    """Fine-tune the transformer on dialogues (SFT), or train a seq2seq model from scratch."""
    architecture_overrides = drop_unset_options(
        cell=cell_type,
        encoder=encoder_direction,
        hierarchical=is_hierarchical,
        hand_over=bridge_type,
        attention=use_attention,
        embedding=embedding_size,
        hidden=hidden_size,
        dropout=dropout,
        history_turns=history_turns,
    )
    vocabulary_overrides = drop_unset_options(
        units=token_units, size=vocabulary_size, min_count=min_count, vectors=vector_method
    )
    has_overrides = architecture_overrides or vocabulary_overrides
    if has_overrides and (policy_kind == "transformer" or start_version is not None):
        exit_with_error(
            "The options of a new seq2seq model go with neither --from nor --policy transformer."
        )
    config = SftConfig(
        policy_kind=policy_kind,
        start_version=start_version,
        architecture_overrides=architecture_overrides,
        vocabulary_overrides=vocabulary_overrides,
        max_minutes=max_minutes,
        epochs=epochs,
        learning_rate=learning_rate,
        batch_size=batch_size,
        scheduled_sampling=scheduled_sampling,
        train_backward_model=train_backward_model,
        seed=seed,
    )
    with open_job(column, scale, skip_bad_rows) as job:
        dialogues = job.read_dataset(data_paths)
        validation_dialogues = job.read_dataset(validation_paths) if validation_paths else []
        output = run_sft(job, config, dialogues, validation_dialogues)
        publish_and_print(job, output, promote=promote)
