"""Commands that manage raters and their corrections, over HTTP."""

from typing import Annotated

import typer

from app.cli.learning import confirm_rebuild_cost, wait_for_round
from app.cli.remote import LOCAL_URL, LimitOption, OffsetOption, UrlOption, connect_as_admin
from app.cli.terminal import (
    exit_with_error,
    format_count,
    format_local_time,
    print_fields,
    print_table,
    print_text,
)
lazy from rapport_client import Admin
lazy from rapport_client.types import Correction, Round

UserArgument = Annotated[str, typer.Argument(description="As `rapport raters` lists them.")]
CorrectionIdArgument = Annotated[
    int, typer.Argument(ge=0, metavar="ID", description="As `rapport corrections` lists it.")
]

_NOT_TRAINABLE_NOTE = "Its exchange is excluded from learning, so it is never served."


def list_raters(
    url: UrlOption = LOCAL_URL, limit: LimitOption = 100, offset: OffsetOption = 0
) -> None:
    """List the raters, by descending number of ratings."""
    with connect_as_admin(url) as admin:
        raters = admin.raters(limit, offset)
    rows = []
    for rater in raters:
        agreement = None if rater["agreement"] is None else f"{rater['agreement']:.0%}"
        rows.append([rater["ratings"], agreement, rater["standing"], rater["user"]])
    print_table(["RATINGS", "AGREEMENT", "STANDING", "USER"], rows)


def block_user(
    user: UserArgument,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", description="Also unlearn their ratings.")
    ] = False,
    url: UrlOption = LOCAL_URL,
) -> None:
    """Withdraw a user's ratings, and refuse new ones."""
    with connect_as_admin(url) as admin:
        if rebuild:
            confirm_rebuild_cost(admin)
        change = admin.set_standing(user, "blocked", rebuild=rebuild)
        print_text(f"Blocked {user}, and withdrew {format_count(change['withdrawn'], 'rating')}.")
        _wait_for_unlearning(admin, change["versions"], change["round"])


def erase_user(user: UserArgument, url: UrlOption = LOCAL_URL) -> None:
    """Delete all that a user wrote, and retire the versions that may have been trained on it."""
    with connect_as_admin(url) as admin:
        confirm_rebuild_cost(admin)
        result = admin.erase_user(user)
        print_fields([("Replies erased", result["replies"]), ("Ratings erased", result["ratings"])])
        _wait_for_unlearning(admin, result["versions"], result["round"])


def unblock_user(user: UserArgument, url: UrlOption = LOCAL_URL) -> None:
    """Make a blocked or trusted user an ordinary rater again."""
    with connect_as_admin(url) as admin:
        admin.set_standing(user, "ordinary")
    print_text(f"{user} is an ordinary rater.")


def trust_user(user: UserArgument, url: UrlOption = LOCAL_URL) -> None:
    """Serve a user's corrections without review."""
    with connect_as_admin(url) as admin:
        admin.set_standing(user, "trusted")
    print_text(f"{user} is trusted.")


def list_corrections(
    url: UrlOption = LOCAL_URL, limit: LimitOption = 100, offset: OffsetOption = 0
) -> None:
    """List the corrections that are waiting for a review or a question, newest first."""
    with connect_as_admin(url) as admin:
        corrections = admin.corrections("pending", limit, offset)
        corrections += [
            correction
            for correction in admin.corrections("needs_question", limit, offset)
            if correction["review"] != "pending"
        ]
    if not corrections:
        print_text("No correction is waiting for review.")
    for correction in corrections:
        print_fields(
            [
                ("ID", correction["id"]),
                ("User", correction["user"]),
                ("Time", format_local_time(correction["created_at"])),
                ("Message", correction["message"]),
                ("Reply", correction["reply"]),
                ("Correction", correction["correction"]),
                ("Note", _explain_unservable(correction)),
            ]
        )
        print_text()


def approve_correction(
    correction_id: CorrectionIdArgument,
    question: Annotated[
        str | None,
        typer.Option(description="The standalone question that it answers. Default: its message."),
    ] = None,
    url: UrlOption = LOCAL_URL,
) -> None:
    """Make a correction an approved answer."""
    with connect_as_admin(url) as admin:
        correction = admin.approve(correction_id, question=question)
    outcome = _explain_unservable(correction) or f"It now answers: {correction['question']}"
    print_text(f"Approved correction {correction_id}. {outcome}")


def refuse_correction(correction_id: CorrectionIdArgument, url: UrlOption = LOCAL_URL) -> None:
    """Stop serving a correction, and unlearn it if a version was trained on it."""
    with connect_as_admin(url) as admin:
        refusal = admin.refuse(correction_id)
        print_text(f"Refused correction {correction_id}.")
        _wait_for_unlearning(admin, refusal["versions"], refusal["round"])


def _explain_unservable(correction: Correction) -> str | None:
    """Return why approval alone does not serve `correction`, or None if it does."""
    if not correction["trainable"]:
        return _NOT_TRAINABLE_NOTE
    if correction["needs_question"]:
        return (
            "It corrects a follow-up, or a reply under a caller's own system prompt, so it is not "
            "served until it has a standalone question: "
            f'rapport approve {correction["id"]} --question "..."'
        )
    return None


def _wait_for_unlearning(admin: Admin, tainted_versions: list[int], rebuild: Round | None) -> None:
    """Exit with code 1 unless `rebuild`, if there is one, produces a version."""
    if tainted_versions:
        print_fields([("Versions to retire", ", ".join(map(str, tainted_versions)))])
    if rebuild and wait_for_round(admin, rebuild["id"])["outcome"] not in ("promoted", "held"):
        message = "The rebuild did not go live."
        if tainted_versions:
            message += (
                " The worker retries it, and retires the tainted versions even if every attempt "
                "fails. Check `rapport status`."
            )
        exit_with_error(message)
