from collections.abc import Callable
from pathlib import Path
from textwrap import dedent

import pytest

from app.chat.rules.engine import RuleEngine, RuleReply
from app.chat.rules.loader import read_rules
from model.types import Message

EXAMPLES_DIRECTORY = Path(__file__).parents[4] / "examples"


@pytest.fixture(scope="session")
def booking_engine() -> RuleEngine:
    return read_rules(EXAMPLES_DIRECTORY / "booking.yaml", lambda: None)


@pytest.fixture(scope="session")
def eliza_engine() -> RuleEngine:
    return read_rules(EXAMPLES_DIRECTORY / "eliza.yaml", lambda: None)


@pytest.fixture
def load_rules(tmp_path: Path) -> Callable[..., RuleEngine]:
    def load_rules(source: str | bytes, encoder=lambda: None) -> RuleEngine:
        path = tmp_path / "rules.yaml"
        path.write_bytes(dedent(source).encode() if isinstance(source, str) else source)
        return read_rules(path, encoder)

    return load_rules


@pytest.fixture(scope="session")
def run_dialogue() -> Callable[..., list[RuleReply | None]]:
    """Return a function that sends `messages` in turn, and returns the reply to each."""

    def run_dialogue(engine: RuleEngine, *messages: str) -> list[RuleReply | None]:
        history = [Message("system", "Be kind.")]
        replies = []
        for message in messages:
            history.append(Message("user", message))
            replies.append(reply := engine.generate_reply(history))
            history.append(Message("assistant", reply.text if reply else "The policy speaks."))
        return replies

    return run_dialogue
