"""The policy of a service that has no generator, and replies only with stored text."""

from dataclasses import dataclass, field

import torch

from model.identity import NO_GENERATOR_BASE, BaseIdentity
from model.nn.protocols import LanguageModel
from model.policies.policy import Policy
from model.text.renderer import Renderer


@dataclass(frozen=True, eq=False)
class NoGeneratorPolicy(Policy):
    """Identifies the deployment that holds the selector. It has no `renderer` and no `network`."""

    base: BaseIdentity = field(init=False, default=NO_GENERATOR_BASE)
    renderer: Renderer = field(init=False, repr=False)
    network: LanguageModel = field(init=False, repr=False)

    has_generator = False
    supports_passages = False

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")
