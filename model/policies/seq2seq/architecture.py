"""The architecture of the recurrent model."""

from dataclasses import dataclass
from typing import Literal

CellType = Literal["lstm", "gru"]
EncoderDirection = Literal["none", "forward", "bidirectional"]
# How the encoder's summary reaches the decoder: as its initial state, as its initial state after a
# learned layer, or concatenated to each input.
BridgeType = Literal["state", "transform", "input"]


@dataclass(frozen=True)
class Architecture:
    """The field names are stored in `seq2seq.json`."""

    cell: CellType = "lstm"
    encoder: EncoderDirection = "bidirectional"
    hierarchical: bool = False
    hand_over: BridgeType = "transform"
    attention: bool = True
    embedding: int = 192  # embedding size
    hidden: int = 384  # hidden size
    dropout: float = 0.1
    history_turns: int = 3
    length: int | None = None  # the fixed length of all sequences, if they have one

    def __post_init__(self) -> None:
        if self.encoder == "bidirectional" and self.hidden % 2:
            raise ValueError(
                f"a bidirectional encoder needs an even hidden size, not {self.hidden}"
            )

    @property
    def input_turn_count(self) -> int:
        """The number of history turns in a prompt."""
        return 0 if self.encoder == "none" else self.history_turns
