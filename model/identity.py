"""The identity of a base model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BaseIdentity:
    """Identifies the weights and chat template that an adapter and logged token ids belong to."""

    name: str
    revision: str  # a digest of the weights, not a hub commit, so a local directory has one too
    template_hash: str

    @property
    def fingerprint(self) -> str:
        return f"{self.revision[:24]}-{self.template_hash[:8]}"


# Shared by all custom models, whose weights are in their anchor version. The values are stored.
CUSTOM_BASE = BaseIdentity("your own bot", "own", "bots")
# The base of a service without a generator. The values are stored.
NO_GENERATOR_BASE = BaseIdentity("none", "no", "model")
# In place of a template's hash, for a model behind an OpenAI-compatible server. It is stored.
BACKEND_TEMPLATE_HASH = "backend"
