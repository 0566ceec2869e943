"""The fixed random LSTM that stands for the true distribution in Yu et al. 2017."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from model.engine.sampler import sample_inverse_cdf

SEQUENCE_LENGTH = 20

_BATCH_SIZE = 250


class Oracle:
    def __init__(self, path: Path) -> None:
        with np.load(path) as file:
            self._weights = {name: torch.from_numpy(file[name]).float() for name in file}

    def sample(self, count: int, seed: int) -> Tensor:
        uniforms = torch.rand(count, SEQUENCE_LENGTH, generator=torch.Generator().manual_seed(seed))
        return torch.cat([self._unroll(batch)[0] for batch in uniforms.split(_BATCH_SIZE)])

    def compute_nll(self, sequences: Tensor) -> float:
        """Return the mean negative log-likelihood of `sequences`, in nats per token."""
        logprobs = [self._unroll(batch)[1] for batch in sequences.split(_BATCH_SIZE)]
        return -float(torch.cat(logprobs).mean())

    def _unroll(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return tokens and log-probs, both (batch, length).

        `inputs` holds either token ids to score, or uniform numbers to sample tokens with.
        """
        weights = self._weights
        tokens = []
        logprobs = []
        token = torch.zeros(len(inputs), 1, dtype=torch.long)
        hidden = cell = torch.zeros(len(inputs), len(weights["U_i"]))
        for column in inputs.split(1, 1):
            embedding = weights["embedding"][token[:, 0]]
            input_gate, forget_gate, output_gate, cell_input = (
                embedding @ weights[f"W_{gate}"]
                + hidden @ weights[f"U_{gate}"]
                + weights[f"b_{gate}"]
                for gate in "ifoc"
            )
            cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * cell_input.tanh()
            hidden = output_gate.sigmoid() * cell.tanh()
            probs = weights["b_out"].addmm(hidden, weights["W_out"]).softmax(-1)
            token = sample_inverse_cdf(probs, column) if inputs.is_floating_point() else column
            tokens.append(token)
            logprobs.append(probs.gather(1, token).log())
        return torch.cat(tokens, 1), torch.cat(logprobs, 1)
