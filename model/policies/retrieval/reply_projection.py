"""A residual linear projection from a history's embedding toward its reply's embedding.

A sentence encoder matches paraphrases, and a reply is not a paraphrase of its history. The
projection starts as the identity, and is trained contrastively with in-batch negatives.
"""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, normalize

from model.types import Floats

_EPOCHS = 3
_BATCH_SIZE = 256
_LEARNING_RATE = 1e-3
_LOGIT_SCALE = 20


def apply_reply_projection(weights: Floats, histories: Floats, last_turns: Floats) -> Floats:
    return histories + _stack_inputs(histories, last_turns) @ weights


@torch.enable_grad()
def fit_reply_projection(histories: Floats, last_turns: Floats, replies: Floats) -> Floats:
    residuals, inputs, targets = map(
        torch.from_numpy, (histories, _stack_inputs(histories, last_turns), replies)
    )
    weights = torch.zeros(inputs.shape[1], targets.shape[1], requires_grad=True)
    optimizer = torch.optim.Adam([weights], _LEARNING_RATE)
    generator = torch.Generator().manual_seed(0)
    for _ in range(_EPOCHS):
        for batch_indices in torch.randperm(len(inputs), generator=generator).split(_BATCH_SIZE):
            cosines = (
                normalize(residuals[batch_indices] + inputs[batch_indices] @ weights)
                @ targets[batch_indices].T
            )
            optimizer.zero_grad()
            cross_entropy(_LOGIT_SCALE * cosines, torch.arange(len(batch_indices))).backward()
            optimizer.step()
    return weights.detach().numpy()


def _stack_inputs(histories: Floats, last_turns: Floats) -> Floats:
    return np.hstack([histories, last_turns, np.ones_like(histories[:, :1])])
