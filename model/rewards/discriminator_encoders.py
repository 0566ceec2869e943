"""The discriminator's encoders. Both are causal, so one pass encodes every prefix.

`encode` maps embeddings, [batch, tokens, width], to [batch, output_size], or with `every_prefix` to
one row per unmasked token. `encode_history` maps [batch, turns, output_size] to one row per
history, and `combine_features` merges that with the reply's. Attribute names are stored keys.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, rms_norm

from model.policies.seq2seq.encoder import get_last_states

_KERNEL_SIZES = (1, 2, 3, 4)  # tokens


class CnnEncoder(nn.Module):
    """Pooled n-gram filters under a highway layer (Yu et al. 2017)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_size = width * len(_KERNEL_SIZES)
        self.filters = nn.ModuleList(nn.Linear(size * width, width) for size in _KERNEL_SIZES)
        self.context = nn.Linear(self.output_size, self.output_size)
        self.highway = nn.Linear(self.output_size, 2 * self.output_size)

    def encode(self, embeddings: Tensor, mask: Tensor, every_prefix: bool = False) -> Tensor:
        token_count = embeddings.shape[1]
        shifted = [
            pad(embeddings, (0, 0, shift, 0))[:, :token_count]
            for shift in range(max(_KERNEL_SIZES))
        ]
        windows = torch.cat(shifted, -1)
        outputs = [layer(windows[..., : layer.in_features]) for layer in self.filters]
        activations = torch.cat(outputs, -1).relu() * mask[..., None]
        return activations.cummax(1).values[mask] if every_prefix else activations.max(1).values

    def encode_history(self, turns: Tensor) -> Tensor:
        context: Tensor = self.context(turns[:, -1]).tanh()
        return context

    def combine_features(self, reply: Tensor, history: Tensor) -> Tensor:
        combined = reply * (1 + history)
        transformed, gate = self.highway(combined).chunk(2, -1)
        return combined.lerp(transformed.relu(), gate.sigmoid())


class HierarchicalEncoder(nn.Module):
    """An LSTM over words, and a GRU over turns that ends with the reply (Li et al. 2017)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_size = 2 * width
        self.over_words = nn.LSTM(width, self.output_size, batch_first=True)
        self.over_turns = nn.GRUCell(self.output_size, self.output_size)

    def encode(self, embeddings: Tensor, mask: Tensor, every_prefix: bool = False) -> Tensor:
        # A running mean, since the last state alone is slow to learn from early tokens.
        prefix_lengths = torch.arange(1, mask.shape[1] + 1, device=mask.device)[:, None]
        scaled = rms_norm(embeddings, embeddings.shape[-1:])
        states: Tensor = self.over_words(scaled)[0].cumsum(1) / prefix_lengths.sqrt()
        return states[mask] if every_prefix else get_last_states(states, mask)

    def encode_history(self, turns: Tensor) -> Tensor:
        state = torch.zeros_like(turns[:, 0])
        for turn in turns.unbind(1):
            state = self.over_turns(turn, state)
        return state

    def combine_features(self, reply: Tensor, history: Tensor) -> Tensor:
        state: Tensor = self.over_turns(reply, history)
        return state + reply * (1 + history)
