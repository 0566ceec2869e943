"""`rapport train retrieval`."""

from typing import Annotated, Any

import typer

from app.cli.importing import ColumnOption, ScaleOption, SkipBadRowsOption
from app.cli.terminal import print_text
from app.cli.train.options import DataOption, PromoteOption, drop_unset_options
from model.policies.retrieval.options import MatchTarget, Representation
from model.policies.search.types import Similarity
lazy from app.cli.train.job import open_job, publish_and_print
lazy from app.training.offline.retrieval import RetrievalResult, build_retrieval_bot

_MAX_PRINTED_QUESTIONS = 10


def _make_inherited_option(flag: str, description: str, **arguments: Any) -> Any:
    panel = "Kept from the live bot unless given"
    return typer.Option(flag, description=description, rich_help_panel=panel, **arguments)


def train_retrieval(
    data_paths: DataOption,
    promote: PromoteOption = False,
    fresh: Annotated[
        bool,
        typer.Option("--fresh", description="Keep neither the live bot's options nor its adapter."),
    ] = False,
    fallback_reply: Annotated[
        str | None, _make_inherited_option("--fallback", "The reply when nothing matches.")
    ] = None,
    min_similarity: Annotated[
        float | None,
        _make_inherited_option("--closeness", "The cosine a match must exceed.", ge=0, le=0.99),
    ] = None,
    match_target: Annotated[
        MatchTarget | None,
        _make_inherited_option("--match", "By default both, or a corpus's replies."),
    ] = None,
    representation: Annotated[
        Representation | None, _make_inherited_option("--representation", "By default the encoder.")
    ] = None,
    similarity: Annotated[
        Similarity | None, _make_inherited_option("--similarity", "By default cosine.")
    ] = None,
    history_turns: Annotated[
        int | None,
        _make_inherited_option("--history-turns", "By default 1, or 4 for a corpus.", ge=1, le=16),
    ] = None,
    encoder_name: Annotated[
        str | None,
        _make_inherited_option("--encoder", "A sentence encoder's hub name or directory."),
    ] = None,
    column: ColumnOption = None,
    scale: ScaleOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Make a bot that answers only with your replies, from a question,answer sheet or dialogues."""
    overrides = drop_unset_options(
        fallback=fallback_reply,
        closeness=min_similarity,
        match=match_target,
        representation=representation,
        similarity=similarity,
        history_turns=history_turns,
        encoder=encoder_name,
    )
    with open_job(column, scale, skip_bad_rows) as job:
        result = build_retrieval_bot(job, job.read_dataset(data_paths), overrides, fresh=fresh)
        _print_summary(result)
        publish_and_print(job, result.output, promote=promote)


def _print_summary(result: RetrievalResult) -> None:
    fallback, *replies = result.policy.replies
    options = result.policy.options
    changes = ""
    if result.previous_policy:
        previous_replies = set(result.previous_policy.replies[1:])
        added_count = len(set(replies) - previous_replies)
        removed_count = len(previous_replies - set(replies))
        changes = f" ({added_count:,} new, {removed_count:,} gone)"
    print_text(f"Replies beside the fallback: {len(replies):,}{changes}.")
    print_text(
        f"When none is closer than {options.min_similarity:.2f}, by {options.representation}: "
        f"{fallback}"
    )
    for question in result.ambiguous_questions[:_MAX_PRINTED_QUESTIONS]:
        print_text(f"Note: it picks among several answers to: {question}")
