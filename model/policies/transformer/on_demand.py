"""A policy that holds its weights only while they are in use, for a mostly idle process."""

import gc
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from model.nn.protocols import LanguageModel
from model.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class OnDemandPolicy(Policy):
    """Loads `network` on first access. Rendering prompts and loading adapters don't access it."""

    network: LanguageModel = field(init=False, repr=False)
    load_network: Callable[[], LanguageModel]
    network_vocabulary_size: int
    network_device: torch.device

    def __getattr__(self, name: str) -> LanguageModel:
        if name != "network":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        network: LanguageModel = vars(self).setdefault("network", self.load_network())
        return network

    @property
    def vocabulary_size(self) -> int:
        return self.network_vocabulary_size

    @property
    def device(self) -> torch.device:
        return self.network_device

    def unload_network(self) -> None:
        if vars(self).pop("network", None) is not None:
            gc.collect()  # autograd's graphs and tracebacks refer to it from reference cycles
            torch.cuda.empty_cache()
