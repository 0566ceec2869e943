"""Opens an `OfflineJob` for a command, and prints its progress, its result and its errors."""

import sys
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from app.cli.importing import parse_import_options, print_skipped_rows, show_progress_bar
from app.cli.processes import configure_service_process
from app.cli.storage import open_store_or_exit
from app.cli.terminal import exit_with_error, print_text
from app.data_io.errors import DataIOError
from app.data_io.importer import ImportSummary, ProgressCallback
from app.errors import RequestError
from app.training.offline.job import OfflineJob
from app.training.offline.output import TrainingError, TrainingOutput
from model.errors import PromptError, UnusableModelError
from model.training.offline.loop import ENTROPY, VALIDATION, Metrics, StepCallback, TrainerState
from model.training.offline.on_policy import IncompatibleMethodError

_PLOT_METRIC_PRIORITY = (VALIDATION, "reward", ENTROPY)
_PLOT_HEIGHT = 6
_COLUMNS_PER_POINT = 3
# Errors in the operator's options or data, whose messages are complete.
_INPUT_ERRORS = (
    DataIOError,
    IncompatibleMethodError,
    RequestError,
    TrainingError,
    UnusableModelError,
)


class TerminalReporter:
    """The `JobReporter` of the command line."""

    def report_message(self, message: str) -> None:
        print_text(message)

    def report_import(self, summary: ImportSummary) -> None:
        print_skipped_rows(summary)

    def track_progress(self) -> AbstractContextManager[ProgressCallback]:
        return show_progress_bar()

    @contextmanager
    def track_training(self, title: str, *, is_resumed: bool) -> Generator[StepCallback]:
        print_text(f"{title}, from where it was interrupted:" if is_resumed else f"{title}:")
        printed_count = 0
        with show_progress_bar() as update_progress:

            def print_new_points(state: TrainerState, progress: float) -> None:
                nonlocal printed_count
                update_progress(title, progress)
                for point in state.curve[printed_count:]:
                    print_text(_format_point(point))
                printed_count = len(state.curve)

            yield print_new_points

    def report_training_end(self, state: TrainerState) -> None:
        print_text("\n".join(plot_curve(state.curve)))
        if state.stop_reason:
            print_text(f"Stopped after step {state.steps}, since {state.stop_reason}.")
        if state.points_since_best:
            best_step = state.curve[-1 - state.points_since_best]["step"]
            print_text(f"Kept the weights of step {best_step:.0f}, the best on validation data.")


@contextmanager
def open_job(
    columns: list[str] | None, scale: str | None, skip_bad_rows: bool
) -> Generator[OfflineJob]:
    """Yield a job on the configured store. An input error exits with a one-line message."""
    # Training reads no dates, so `day_first` only has to be set.
    options = parse_import_options(columns, scale, day_first=True, skip_bad_rows=skip_bad_rows)
    with configure_service_process(), open_store_or_exit() as (settings, database, artifacts):
        job = OfflineJob(settings, database, artifacts, options, TerminalReporter())
        try:
            yield job
        except _INPUT_ERRORS as error:
            exit_with_error(f"{str(error).rstrip('.')}.")
        except PromptError as error:
            exit_with_error(f"A prompt can't be used: {error}.")
        except FloatingPointError as error:
            exit_with_error(f"Training diverged: {error}. Try a lower --rate.")
        except KeyboardInterrupt:
            outcome = "resumes from the last checkpoint" if job.has_checkpoint else "starts again"
            print(f"\nInterrupted. The same command {outcome}.", file=sys.stderr)
            raise


def publish_and_print(job: OfflineJob, output: TrainingOutput, *, promote: bool) -> None:
    """Publish `output` and print the result. Exit with code 1 if the gate prevents `promote`."""
    result = job.publish(output, promote=promote)
    number = result.version_number
    for check in result.advisory_failures:
        print_text(f"Note: {check.detail}")
    for check in result.blocking_failures:
        print_text(f"It fails the gate: {check.detail}")
    stored_message = (
        f"Stored version {number}. With the service running, `rapport promote {number}` "
        f"makes it live{' all the same' if result.blocking_failures else ''}."
    )
    if result.is_promoted:
        print_text(f"Version {number} is live.")
    elif promote:
        exit_with_error(stored_message)
    else:
        print_text(stored_message)


def plot_curve(curve: Sequence[Metrics]) -> Iterator[str]:
    """Yield the lines of an ASCII plot of one metric of `curve`, or none if it is constant."""
    names = [name for name in (curve[-1] if curve else ()) if name != "step"]
    metric = next((name for name in (*_PLOT_METRIC_PRIORITY, *names) if name in names), "")
    values = [point[metric] for point in curve if metric in point]
    if len(set(values)) < 2:
        return
    min_value = min(values)
    max_value = max(values)
    top_row = _PLOT_HEIGHT - 1
    value_rows = [
        round((value - min_value) / (max_value - min_value) * top_row) for value in values
    ]
    labels = {top_row: f"{max_value:.3f}", _PLOT_HEIGHT // 2: metric, 0: f"{min_value:.3f}"}
    label_width = max(map(len, labels.values())) + 2
    for row in reversed(range(_PLOT_HEIGHT)):
        markers = ("*" if value_row == row else "" for value_row in value_rows)
        line = "".join(marker.center(_COLUMNS_PER_POINT) for marker in markers)
        yield f"{labels.get(row, ''):>{label_width}} |{line}".rstrip()


def _format_point(point: Metrics) -> str:
    metrics = (f"{name} {value:.3f}" for name, value in point.items() if name != "step")
    return f"  step {point['step']:.0f}: {', '.join(metrics)}"
