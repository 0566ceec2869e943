"""A policy whose weights are served by another process, such as vLLM."""

from dataclasses import dataclass, field

import torch

from model.nn.protocols import LanguageModel
from model.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class RemotePolicy(Policy):
    """Renders prompts and loads adapters for the backend that generates. It has no `network`."""

    network: LanguageModel = field(init=False, repr=False)
    remote_vocabulary_size: int

    is_remote = True

    @property
    def vocabulary_size(self) -> int:
        return self.remote_vocabulary_size

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")
