"""Both passes of a model signal completed work."""

import torch

from model.nn.lora import LoraAdapter
from model.nn.progress import install_module_hook, work_completed
from model.policies.transformer.loading import load_policy
from model.types import TokenizedExample


def test_install_module_hook_records_forward_and_backward_passes():
    work_completed.clear()
    with install_module_hook():
        loss = torch.nn.Linear(2, 2)(torch.ones(2)).sum()
    assert work_completed.is_set()
    work_completed.clear()
    loss.backward()
    assert work_completed.is_set()


def test_compute_reply_logits_records_forward_and_backward_passes(tiny_model):
    network = load_policy(str(tiny_model), context_length=64, precision="float32").network
    adapter = LoraAdapter.initialize(network.adapter_shapes, 2).copy(network.device, trainable=True)
    work_completed.clear()
    logits = network.compute_reply_logits([TokenizedExample([1, 2], [3, 4])], adapter)
    assert work_completed.is_set()
    work_completed.clear()
    logits.sum().backward()
    assert work_completed.is_set()
