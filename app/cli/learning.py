"""Commands that inspect and control training, over HTTP."""

import sys
from datetime import timedelta
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.text import Text

from app.cli.remote import LOCAL_URL, LimitOption, OffsetOption, UrlOption, connect_as_admin
from app.cli.terminal import (
    exit_with_error,
    format_local_time,
    print_fields,
    print_table,
    print_text,
)
lazy from rapport_client import Admin
lazy from rapport_client.types import Round


def print_status(url: UrlOption = LOCAL_URL) -> None:
    """Show what is served, and what training is waiting for."""
    with connect_as_admin(url) as admin:
        status = admin.status()
    last_round = status["last_round"]
    pending_count = status["pending_corrections"]
    last_change = None
    if change := status["last_change"]:
        action = change["action"].replace("_", " ")
        last_change = f"Version {change['version']}, {action}. {change['reason']}"
    print_fields(
        [
            ("Model", status["model"]),
            ("Live version", status["live_version"]),
            ("Canary", status["canary_version"]),
            ("Replies", status["replies"]),
            ("Ratings", f"{status['ratings']} ({status['new_ratings']} new)"),
            ("Corrections", f"{pending_count} to review" if pending_count else None),
            ("Load", f"{status['replies_running']} running, {status['replies_waiting']} waiting"),
            ("Learning", status["learning"]),
            ("Failing cases", ", ".join(map(repr, status["failing_cases"])) or None),
            ("Last round", _format_round(last_round) if last_round else None),
            ("Last change", last_change),
            ("Problem", status["problem"]),
        ]
    )


def list_versions(
    url: UrlOption = LOCAL_URL, limit: LimitOption = 100, offset: OffsetOption = 0
) -> None:
    """List the versions, newest first. Version 0 is the base model."""
    with connect_as_admin(url) as admin:
        versions = admin.versions(limit, offset)
        status = admin.status()
    served_labels = {status["canary_version"]: "canary", status["live_version"]: "live"}
    rows = []
    for version in versions:
        number = version["number"]
        label = served_labels.get(number, "retired" if version["state"] == "retired" else "")
        rows.append([number, version["parent"], format_local_time(version["created_at"]), label])
    print_table(["VERSION", "PARENT", "CREATED", "SERVED"], rows)


def promote_version(
    version: Annotated[int, typer.Argument(ge=0, description="Its number.")],
    url: UrlOption = LOCAL_URL,
) -> None:
    """Make a version live."""
    with connect_as_admin(url) as admin:
        print_text(f"Version {admin.promote(version)} is live.")


def roll_back_version(url: UrlOption = LOCAL_URL) -> None:
    """Go back to the version that the live one was trained from, or replaced."""
    with connect_as_admin(url) as admin:
        print_text(f"Version {admin.roll_back()} is live.")


def run_round(
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", description="Retrain from the anchor on the current ratings."),
    ] = False,
    url: UrlOption = LOCAL_URL,
) -> None:
    """Run a training round now, and wait for its result."""
    with connect_as_admin(url) as admin:
        if rebuild:
            confirm_rebuild_cost(admin)
        wait_for_round(admin, admin.request_round(rebuild=rebuild)["id"])


def pause_training(url: UrlOption = LOCAL_URL) -> None:
    """Stop the timer from starting rounds. Chat and ratings continue."""
    with connect_as_admin(url) as admin:
        admin.pause()
    print_text("Learning is paused.")


def resume_training(url: UrlOption = LOCAL_URL) -> None:
    """Let the timer start rounds again."""
    with connect_as_admin(url) as admin:
        print_text(f"Learning is on. {admin.resume()['learning']}")


def confirm_rebuild_cost(admin: Admin) -> None:
    """If a rebuild would lose ratings, print how many, and ask to confirm if stdin is a TTY."""
    cost = admin.rebuild_cost()
    if cost["lost"]:
        print_text(
            f"A rebuild loses {cost['lost']} of the {cost['learned_from']} ratings behind the live "
            "version. They were changed, withdrawn or deleted, or are older than a round reads."
        )
        if sys.stdin.isatty():
            typer.confirm("Continue?", default=True, abort=True)


def wait_for_round(admin: Admin, round_id: int) -> Round:
    """Wait for a round, print its checks and return it. Exit with code 1 if it failed."""
    print_text(f"Waiting for the worker to finish round {round_id}. Ctrl-C only stops the waiting.")
    with Console(stderr=True).status("") as status_line:  # shown only on a terminal
        finished_round = admin.wait_for_round(
            round_id, lambda round_: status_line.update(Text(_format_progress(round_)))
        )
    if checks := finished_round["checks"]:
        rows = [
            [check["name"], "pass" if check["passed"] else "FAIL", check["detail"]]
            for check in checks
        ]
        print_table(["CHECK", "RESULT", "DETAIL"], rows)
    if finished_round["state"] == "failed":
        exit_with_error(_format_round(finished_round))
    print_text(_format_round(finished_round))
    return finished_round


def _format_progress(round_: Round) -> str:
    stage = round_["stage"] or "Waiting to start"
    if round_["seconds_left"] is None:
        return stage
    time_left = timedelta(seconds=round_["seconds_left"])
    return f"{stage}, {round_['progress']:.0%}, about {time_left} left"


def _format_round(round_: Round) -> str:
    version = "" if round_["version"] is None else f", version {round_['version']}"
    result = round_["outcome"] or round_["state"]
    return f"Round {round_['id']}: {result}{version}. {round_['reason'] or ''}".rstrip()
