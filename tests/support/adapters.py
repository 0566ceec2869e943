import torch

from model.nn.lora import LoraAdapter
from model.policies.policy import Policy

RANK = 4


def create_random_adapter(policy: Policy, seed: int, scale: float = 0.1) -> LoraAdapter:
    """Return an adapter whose random `lora_b` factors measurably change every layer."""
    adapter = LoraAdapter.initialize(policy.network.adapter_shapes, RANK, seed)
    generator = torch.Generator().manual_seed(seed)
    for _, lora_b in adapter.factors.values():
        lora_b.normal_(std=scale, generator=generator)
    return adapter.copy(policy.network.device)
