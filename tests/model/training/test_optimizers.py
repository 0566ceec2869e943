import torch

from model.config import OptimizerConfig
from model.nn.lora import LoraAdapter
from model.training.optimizers import WhitenedLoraOptimizer

CPU = torch.device("cpu")
CONFIG = OptimizerConfig(learning_rate=0.01)


def create_adapter():
    return LoraAdapter.initialize({"a": (24, 16), "b": (16, 16)}, rank=2).copy(CPU, trainable=True)


def step_on_random_gradient(adapter, optimizer, seed):
    """Return the change of the parameters and the gradient, both flattened."""
    parameters = list(adapter.state_dict().values())
    generator = torch.Generator().manual_seed(seed)
    before = torch.cat([parameter.detach().flatten() for parameter in parameters])
    for parameter in parameters:
        parameter.grad = torch.randn(parameter.shape, generator=generator)
    gradient = torch.cat([parameter.grad.flatten() for parameter in parameters])
    optimizer.step()
    after = torch.cat([parameter.detach().flatten() for parameter in parameters])
    return after - before, gradient


def test_whitened_step_descends_and_ignores_missing_gradient():
    adapter = create_adapter()
    optimizer = WhitenedLoraOptimizer(adapter, None, CONFIG)
    optimizer.step()
    assert adapter.to_bytes() == create_adapter().to_bytes()
    for seed in range(12):
        update, gradient = step_on_random_gradient(adapter, optimizer, seed)
        assert update @ gradient < 0


def test_whitened_to_bytes_restores_next_step():
    adapter = create_adapter()
    optimizer = WhitenedLoraOptimizer(adapter, None, CONFIG)
    step_on_random_gradient(adapter, optimizer, 0)

    def step_from_state(state):
        copy = adapter.copy(CPU, trainable=True)
        return step_on_random_gradient(copy, WhitenedLoraOptimizer(copy, state, CONFIG), 1)[0]

    restored_update = step_from_state(optimizer.to_bytes())
    stateless_update = step_from_state(None)
    expected, _ = step_on_random_gradient(adapter, optimizer, 1)
    assert (restored_update - expected).norm() < (stateless_update - expected).norm() / 20
