"""Encodes a history as a summary vector, and as a memory for attention."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from model.policies.seq2seq.architecture import Architecture, CellType
from model.policies.seq2seq.vocabulary import split_turns

_PAD_TO_MULTIPLE_OF = 4  # oneDNN compiles and caches a kernel per shape


@dataclass(frozen=True)
class EncoderOutput:
    summary: Tensor  # [history, hidden]
    memory: Tensor  # [history, token, hidden + embedding]
    attention_mask: Tensor  # [history, token], False for padding

    def __getitem__(self, rows: Tensor) -> EncoderOutput:
        return EncoderOutput(self.summary[rows], self.memory[rows], self.attention_mask[rows])


def create_rnn(cell: CellType, input_size: int, hidden_size: int) -> nn.RNNBase:
    rnn_class = nn.LSTM if cell == "lstm" else nn.GRU
    return rnn_class(input_size, hidden_size, batch_first=True)


def pad_batch(sequences: Sequence[Sequence[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return `sequences` right-padded with zeros, and their mask, both [sequence, token]."""
    lengths = np.array([len(sequence) for sequence in sequences])
    width = lengths.max() + -lengths.max() % _PAD_TO_MULTIPLE_OF
    mask = np.arange(width) < lengths[:, None]
    token_ids = np.zeros(mask.shape, np.int64)
    token_ids[mask] = [*sequence for sequence in sequences]
    return torch.from_numpy(token_ids).to(device), torch.from_numpy(mask).to(device)


def get_last_states(states: Tensor, mask: Tensor) -> Tensor:
    """Return [sequence, size]: the last unmasked state in `states`, [sequence, token, size]."""
    return states[torch.arange(len(states)), mask.sum(1) - 1]


class HistoryEncoder(nn.Module):
    """The attribute names are state-dict keys in stored versions."""

    def __init__(self, architecture: Architecture, embed: nn.Module) -> None:
        super().__init__()
        cell, hidden_size = architecture.cell, architecture.hidden
        direction_count = 2 if architecture.encoder == "bidirectional" else 1
        self.embed = embed
        # One RNN per direction: a bidirectional one would read the padding, and packed sequences
        # are slow on a CPU.
        self.ways = nn.ModuleList(
            create_rnn(cell, architecture.embedding, hidden_size // direction_count)
            for _ in range(direction_count)
        )
        # The turn-level RNN of a hierarchical encoder.
        self.over_turns = (
            create_rnn(cell, hidden_size, hidden_size) if architecture.hierarchical else None
        )

    def forward(self, prompts: Sequence[Sequence[int]], device: torch.device) -> EncoderOutput:
        if self.over_turns is None:
            return self._encode_tokens(*pad_batch(prompts, device))
        histories = list(map(split_turns, prompts))
        turns = self._encode_tokens(*pad_batch([*history for history in histories], device))

        _, turn_mask = pad_batch([range(len(history)) for history in histories], device)
        turn_summaries = turns.summary.new_zeros(*turn_mask.shape, turns.summary.shape[1])
        turn_summaries[turn_mask] = turns.summary
        summary = get_last_states(self.over_turns(turn_summaries)[0], turn_mask)

        _, token_mask = pad_batch([range(sum(map(len, history))) for history in histories], device)
        memory = turns.memory.new_zeros(*token_mask.shape, turns.memory.shape[2])
        memory[token_mask] = turns.memory[turns.attention_mask]
        return EncoderOutput(summary, memory, token_mask)

    def _encode_tokens(self, token_ids: Tensor, mask: Tensor) -> EncoderOutput:
        embeddings = self.embed(token_ids)
        states = [self.ways[0](embeddings)[0]]
        summaries = [get_last_states(states[0], mask)]
        if len(self.ways) > 1:
            row_count, width = token_ids.shape
            rows = torch.arange(row_count, device=token_ids.device)[:, None]
            positions = torch.arange(width, device=token_ids.device)
            # Reverses each sequence, and leaves its padding at the end. It is its own inverse.
            reversed_positions = (mask.sum(1, keepdim=True) - 1 - positions) % width
            reversed_states = self.ways[1](embeddings[rows, reversed_positions])[0]
            states.append(reversed_states[rows, reversed_positions])
            summaries.append(states[1][:, 0])
        # The embeddings let attention copy a word, such as a name, to the tied output layer.
        memory = torch.cat([*states, embeddings.to(states[0].dtype)], -1)
        return EncoderOutput(torch.cat(summaries, -1), memory, mask)
