"""`rapport eval`. It reads the store directly, and needs no server."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from app.cli.processes import configure_service_process
from app.cli.terminal import escape_unprintable, exit_with_error, print_text
from app.errors import RequestError
lazy from app.settings import Settings
lazy from app.store.artifacts import DamagedArtifactError
lazy from app.training.comparison import Comparison, VersionEvaluation, compare_stored_versions
lazy from app.training.gate_cases import CasesFileError
lazy from model.errors import PromptError

VersionArgument = Annotated[
    int, typer.Argument(ge=0, le=2**31 - 1, description="A version; 0 is the base model.")
]


def evaluate_versions(
    first_version: VersionArgument,
    second_version: VersionArgument,
    inline_prompts: Annotated[
        list[str] | None, typer.Option("--prompt", description="May be repeated.")
    ] = None,
    prompts_path: Annotated[
        Path | None,
        typer.Option(
            "--prompts", exists=True, dir_okay=False, description="A file of one prompt per line."
        ),
    ] = None,
) -> None:
    """Compare two versions: their replies, predicted scores and gate checks."""
    file_prompts = _read_lines(prompts_path) if prompts_path else []
    prompts = list(filter(None, map(str.strip, [*(inline_prompts or ()), *file_prompts])))
    if not prompts:
        exit_with_error("Give a prompt with --prompt, or a file of them with --prompts.")
    with configure_service_process():
        settings = Settings.from_environment()
        try:
            comparison = compare_stored_versions(settings, (first_version, second_version), prompts)
        except PromptError as error:
            exit_with_error(f"A prompt can't be used: {error}.")
        except (CasesFileError, DamagedArtifactError, RequestError) as error:
            exit_with_error(str(error))
    _print_comparison(comparison)


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        exit_with_error(f"--prompts {path} is not UTF-8 text.")


def _print_comparison(comparison: Comparison) -> None:
    headings = [f"Version {evaluation.number}" for evaluation in comparison.evaluations]
    table = Table("", *headings, show_lines=True)
    for column in table.columns:
        column.overflow = "fold"
    for cells in _iter_table_rows(comparison):
        table.add_row(*(Text(escape_unprintable(cell)) for cell in cells))
    Console().print(table)
    if comparison.gain:
        print_text(f"{headings[1]}'s predicted mean score differs by {comparison.gain}.")
    else:
        print_text("No scores are predicted, since the ratings show no clear pattern yet.")


def _iter_table_rows(comparison: Comparison) -> Iterator[list[str]]:
    """Yield a row for each prompt and each check: its label, and a cell for each version."""
    evaluations = comparison.evaluations
    for index, prompt in enumerate(comparison.prompts):
        yield [prompt, *(_format_reply(evaluation, index) for evaluation in evaluations)]
    check_names = (check.name for evaluation in evaluations for check in evaluation.checks)
    for name in dict.fromkeys(check_names):
        yield [name, *(_format_check(evaluation, name) for evaluation in evaluations)]


def _format_reply(evaluation: VersionEvaluation, prompt_index: int) -> str:
    reply = evaluation.replies[prompt_index]
    if not evaluation.scores:
        return reply
    return f"{reply}\n\nPredicted score {evaluation.scores[prompt_index]:+.2f}"


def _format_check(evaluation: VersionEvaluation, check_name: str) -> str:
    for check in evaluation.checks:
        if check.name == check_name:
            return f"{'ok' if check.passed else 'FAILS'}: {check.detail}"
    return ""
