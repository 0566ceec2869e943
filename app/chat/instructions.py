"""Chooses the instructions of a request to a frozen model."""

from collections import Counter
from hashlib import sha256
from pathlib import Path
from typing import Annotated

import numpy as np
import yaml
from pydantic import StringConstraints, TypeAdapter, ValidationError

from app.chat.history import History
from app.chat.turn_options import TurnOptions
from app.chat.watched_file import WatchedFile
from app.data_directory import INSTRUCTIONS_FILE
from app.errors import StartupError
from app.settings import Settings
from model.policies.instructions import (
    BUILT_IN_GROUPS,
    InstructionChoice,
    InstructionGroups,
    InstructionPolicy,
)

_Instruction = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_GROUPS_ADAPTER = TypeAdapter(dict[str, list[_Instruction]])


class InstructionChooser:
    def __init__(self, settings: Settings) -> None:
        self.file = WatchedFile(
            settings.instructions_file or settings.data_dir / INSTRUCTIONS_FILE,
            read_instruction_groups,
            required=settings.instructions_file is not None,
        )

    def choose_instructions(
        self, policy: InstructionPolicy, history: History, options: TurnOptions, *, learnable: bool
    ) -> InstructionChoice | None:
        """Return the choice for the reply to `history`, or None if there is nothing to log."""
        if not options.allows_instructions:
            return None
        groups = {**BUILT_IN_GROUPS, **(self.file.get_content() or {})}
        # Exploring pays only if the reply's rating is learned from.
        explores = learnable and options.version is None and not options.sampling.is_greedy
        choice = policy.choose_instructions(
            {name: variants for name, variants in groups.items() if variants},
            _create_rng(history, options) if explores else None,
        )
        return choice if choice.texts or choice.probabilities else None


def read_instruction_groups(path: Path) -> InstructionGroups:
    """Return the operator's groups. One with a built-in group's name replaces that group."""
    try:
        groups = _GROUPS_ADAPTER.validate_python(yaml.safe_load(path.read_bytes()) or {})
    except OSError as error:
        raise StartupError(f"{path} can't be read ({error.strerror}).") from error
    except yaml.YAMLError as error:
        raise StartupError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from error
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "top level"
        raise StartupError(
            f"{path}, {location}: {first_error['msg']}. "
            "The file maps each group's name to a list of instructions."
        ) from error
    counts = Counter(text for texts in {**BUILT_IN_GROUPS, **groups}.values() for text in texts)
    for text, count in counts.items():
        if count > 1:
            raise StartupError(f"{path}: {text!r} occurs {count} times, counting built-in groups.")
    return groups


def _create_rng(history: History, options: TurnOptions) -> np.random.Generator:
    """Return a generator that repeats within a conversation, whose style should be constant."""
    seed = options.sampling.seed
    is_first_turn = not any(message.role == "assistant" for message in history.messages)
    if is_first_turn and seed is None and history.conversation_ref is None:
        return np.random.default_rng()  # or a repeated message would never get another choice
    key = f"{seed} {history.get_conversation_key(options.user)}"
    return np.random.default_rng(int.from_bytes(sha256(key.encode(errors="replace")).digest()))
