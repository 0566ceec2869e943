"""The policy of a frozen model behind an OpenAI-compatible server."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Self

import torch

from model.identity import BACKEND_TEMPLATE_HASH, BaseIdentity
from model.nn.protocols import LanguageModel
from model.policies.policy import Policy
from model.text.renderer import Renderer


@dataclass(frozen=True, eq=False)
class BackendPolicy(Policy):
    """Identifies the deployment of a model that takes messages. No `renderer`, no `network`."""

    renderer: Renderer = field(init=False, repr=False)
    network: LanguageModel = field(init=False, repr=False)
    _accepts_tools: bool = field(init=False, default=True)

    is_remote = True
    is_frozen = True

    @classmethod
    def from_name(cls, name: str, context_length: int) -> Self:
        """The weights are unknown, so `name` alone is the identity: the server's URL may change."""
        revision = sha256(name.encode()).hexdigest()
        return cls(BaseIdentity(name, revision, BACKEND_TEMPLATE_HASH), context_length)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    @property
    def supports_tools(self) -> bool:
        return self._accepts_tools

    def set_capabilities(self, parameter_count: int, *, supports_tools: bool) -> None:
        """Record what the server reports. Not fixed at load: it may start after this process."""
        object.__setattr__(self, "parameter_count", parameter_count)
        object.__setattr__(self, "_accepts_tools", supports_tools)
