"""Runs `rapport train` in the test's process, on dialogues that a tiny model can learn."""

import json
from pathlib import Path

from typer.testing import CliRunner, Result

from app.cli.main import cli

COLOURS = {"sky": "blue", "grass": "green", "coal": "black", "snow": "white", "blood": "red"}
TINY_MODEL_FLAGS = ["--hidden", "32", "--embedding", "24", "--units", "words", "--rate", "0.02"]


def write_exchanges(path: Path, exchanges: list[tuple[str, str]]) -> Path:
    """Write each (message, reply) of `exchanges` to `path` as a JSONL dialogue."""
    lines = []
    for message, reply in exchanges:
        messages = [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
        lines.append(json.dumps({"messages": messages}))
    path.write_text("\n".join(lines))
    return path


def write_dialogues(path: Path) -> Path:
    """Write questions about the keys of `COLOURS`, with varied answers, to `path`."""
    exchanges = [
        (f"{opening} the {noun}?", f"It is {colour} {adverb}{ending}")
        for opening in ("What colour is", "And", "Tell me about", "How is", "What of", "See")
        for noun, colour in COLOURS.items()
        for adverb in ("now", "today", "mostly", "here", "again", "still")
        for ending in (".", ", I think.", ", is it not?")
    ]
    return write_exchanges(path, exchanges)


def run_train_command(data_dir: Path, *arguments: object, **overrides: object) -> Result:
    """Run `rapport train ARGUMENTS`. `overrides` are fields of `Settings`."""
    settings = {"data_dir": data_dir, "max_reply_tokens": 12, "abuse_model": "none", **overrides}
    variables = {f"RAPPORT_{name.upper()}": str(value) for name, value in settings.items()}
    return CliRunner().invoke(
        cli, ["train", *map(str, arguments)], env=variables, catch_exceptions=False
    )
