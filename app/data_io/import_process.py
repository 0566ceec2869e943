"""Runs an import or a preview in a child process, so that parsing never holds the server's GIL.

The parent pickles one job to the child's stdin. The child pickles events to its stdout.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import cast

from sqlalchemy.exc import DBAPIError

from app.data_io.errors import DataIOError
from app.data_io.importer import ProgressCallback
from app.errors import UnavailableError
from app.store.database import Database, describe_database_error

# -P keeps an `app` package in the working directory from being imported instead of this one.
_COMMAND = (sys.executable, "-P", "-c", f"from {__name__} import run_job; run_job()")


@dataclass(frozen=True)
class _Progress:
    stage: str
    fraction: float


@dataclass(frozen=True)
class _Failure:
    error: Exception


def call_in_process[Result](
    function: Callable[..., Result],
    database: Database,
    *arguments: object,
    on_progress: ProgressCallback,
) -> Result:
    """Return `function(database, *arguments, on_progress)`, which must be picklable."""
    url = database.engine.url.render_as_string(hide_password=False)
    with subprocess.Popen(_COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError, EOFError, pickle.UnpicklingError):  # the child has died
            with process.stdin:
                pickle.dump((function, url, arguments), process.stdin)
            while isinstance(event := pickle.load(process.stdout), _Progress):
                on_progress(event.stage, event.fraction)
            if isinstance(event, _Failure):
                raise event.error
            return cast("Result", event)
    raise UnavailableError(
        f"The import's process ended with code {process.returncode}. See the server's log."
    )


def run_job() -> None:
    """The child's entry point. If the parent dies, the next event fails, which aborts the job."""
    event_stream = sys.stdout.buffer
    sys.stdout = sys.stderr  # a library's output must not corrupt the events
    function, url, arguments = pickle.load(sys.stdin.buffer)
    sent_state = ("", 0)

    def send_event(event: object) -> None:
        pickle.dump(event, event_stream)
        event_stream.flush()

    def send_progress(stage: str, fraction: float) -> None:
        nonlocal sent_state
        if (state := (stage, int(100 * fraction))) != sent_state:
            sent_state = state
            send_event(_Progress(stage, fraction))

    try:
        with closing(Database(url)) as database:
            send_event(function(database, *arguments, send_progress))
    except DataIOError as error:
        send_event(_Failure(error))
    except DBAPIError as error:
        message = f"The database failed: {describe_database_error(error)}."
        send_event(_Failure(UnavailableError(message)))
