"""`rapport chat`: chat and rate in the terminal."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from app.cli.remote import LOCAL_URL, UrlOption, connect_as_user
from app.cli.terminal import print_text
lazy from rapport_client import Client, RapportError, ReplyStream
lazy from rapport_client.types import Reply

_HELP = """\
/up [COMMENT]    rate the last reply up
/down [COMMENT]  rate it down
/correct TEXT    rate it down, and say what it should have been
/regenerate      generate it again
/new             start a new conversation
/help, /quit     Ctrl-C stops a reply. Start a message with // to send one /."""


def start_chat(
    user: Annotated[str | None, typer.Option(description="Chat and rate as this user.")] = None,
    url: UrlOption = LOCAL_URL,
) -> None:
    """Chat, and rate the replies."""
    is_interactive = sys.stdin.isatty()
    with connect_as_user(url) as client:
        _check_connection(client, user)
        if is_interactive:
            with suppress(ImportError):  # Windows has no readline; its console edits lines
                import readline  # noqa: F401
            print_text(_HELP)
        session = _ChatSession(client, user)
        while (line := _read_line("\n> " if is_interactive else "")) != "/quit":
            try:
                session.handle_line(line)
            except RapportError as error:
                if not is_interactive:  # a script's next line would rate the wrong reply
                    raise
                print_text(error.message)


def _check_connection(client: Client, user: str | None) -> None:
    """Raise RapportError for a wrong URL or key, before the user types anything."""
    try:
        client.conversations(user=user, limit=1)
    except RapportError as error:
        if error.code != "key_required":  # a keyless service still lets this client chat
            raise


def _read_line(prompt: str) -> str:
    try:
        return input(prompt).strip()
    except EOFError:
        return "/quit"


class _ChatSession:
    def __init__(self, client: Client, user: str | None) -> None:
        self._client = client
        self._user = user
        self._last_reply: Reply | None = None

    def handle_line(self, line: str) -> None:
        """Run `line` as a command if it starts with a single "/", or else send it."""
        if line.startswith("/") and not line.startswith("//"):
            command, _, argument = line.partition(" ")
            self._run_command(command, argument.strip() or None)
        elif line:
            conversation_id = self._last_reply["conversation_id"] if self._last_reply else None
            message = line.removeprefix("/")
            self._print_stream(self._client.stream(message, conversation_id, user=self._user))

    def _run_command(self, command: str, argument: str | None) -> None:
        reply = self._last_reply
        if command == "/new":
            self._last_reply = None
            print_text("Started a new conversation.")
        elif command not in ("/up", "/down", "/correct", "/regenerate"):
            print_text(_HELP)
        elif reply is None:
            print_text("There is no reply yet.")
        elif command == "/regenerate":
            self._print_stream(self._client.regenerate(reply["conversation_id"], user=self._user))
        elif command in ("/up", "/down"):
            score = 1 if command == "/up" else -1
            self._client.rate(reply["id"], score, user=self._user, comment=argument)
            print_text(f"Thumbed {command.removeprefix('/')}.")
        elif argument:
            self._client.rate(reply["id"], -1, user=self._user, correction=argument)
            print_text("Saved the correction.")
        else:
            print_text("Write the better reply after /correct.")

    def _print_stream(self, stream: ReplyStream) -> None:
        try:
            with suppress(KeyboardInterrupt), stream:
                for chunk in stream:
                    print_text(chunk, end="")
        finally:
            print_text()
        # A reply that was stopped before its first token is not logged.
        if stream.reply["reply"] or stream.reply["finish_reason"] != "cancelled":
            self._last_reply = stream.reply
