"""Scaling a candidate back to its KL budget, on a gate whose KL is a known function."""

from types import SimpleNamespace

import pytest
import torch

from model.config import KlConfig
from model.evaluation.sequential import SampleMean
from model.nn.lora import LoraAdapter
from model.training.online.evaluate import scale_to_kl_budget


@pytest.mark.parametrize("exponent", [1.5, 2, 4, 6, 12])
def test_scale_to_kl_budget_never_exceeds_it_and_recovers_from_overshoot(exponent):
    def estimate_kl(adapter):
        return SampleMean(9 * adapter.factors["layer"][1].item() ** exponent, 0, 48)

    gate = SimpleNamespace(max_kl=8, ref_adapter=None, estimate_kl=estimate_kl)
    adapter = LoraAdapter({"layer": (torch.ones(1, 1), torch.ones(1, 1))})
    kl = estimate_kl(scale_to_kl_budget(gate, adapter, KlConfig())).mean
    assert 5 < kl <= 8
