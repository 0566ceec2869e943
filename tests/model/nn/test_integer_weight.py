"""Compares the integer matrix product and its gradient with float64."""

import pytest
import torch

from model.nn.integer_weight import IntegerWeight

pytestmark = pytest.mark.slow

TOLERANCES = {8: 8e-3, 16: 5e-4}


def create_normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def compute_relative_error(actual, expected):
    """Return the largest error of any row, so that one wrong row is not averaged away."""
    return ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max().item()


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("shape", [(96, 64), (1100, 70)], ids=["aligned", "padded"])
def test_forward_matches_float64_and_is_independent_of_batch(shape, bits):
    weight = create_normal(*shape)
    bias = create_normal(shape[0], seed=1)
    inputs = create_normal(27, shape[1], seed=2)
    quantized = IntegerWeight.quantize(weight, bias, bits)
    outputs = quantized.forward(inputs)
    expected = inputs.double() @ weight.double().T + bias
    assert compute_relative_error(outputs, expected) < TOLERANCES[bits]
    for row_count in range(len(inputs)):  # every combination of tiles
        actual = quantized.forward(inputs[:row_count])
        torch.testing.assert_close(actual, outputs[:row_count], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", ["constant", "normal", "outlier"])
def test_products_of_parallel_vectors_do_not_overflow(kind, bits):
    vector = torch.ones(8192) if kind == "constant" else create_normal(8192)
    if kind == "outlier":
        vector[5] = 1e4
    weight = torch.stack([vector, -vector] * 16)
    outputs = IntegerWeight.quantize(weight, None, bits).forward(weight)
    assert compute_relative_error(outputs, weight.double() @ weight.double().T) < 0.02
    gradient = IntegerWeight.quantize(weight.T, None, bits).backward(weight)
    assert compute_relative_error(gradient, weight.double() @ weight.double().T) < 0.02


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("magnitude", [1e-8, 1e6])
def test_backward_matches_float64(magnitude, bits):
    weight = create_normal(2100, 70)  # three chunks of outputs
    grad_output = create_normal(11, 2100, seed=1) * magnitude
    gradient = IntegerWeight.quantize(weight, None, bits).backward(grad_output)
    expected = grad_output.double() @ weight.double()
    assert compute_relative_error(gradient, expected) < TOLERANCES[bits] + 2e-3


def test_forward_propagates_nan_to_its_own_row_and_keeps_zeros():
    inputs = torch.zeros(2, 64)
    inputs[0, 3] = torch.nan
    outputs = IntegerWeight.quantize(create_normal(32, 64), None).forward(inputs)
    assert outputs[0].isnan().all()
    assert not outputs[1].any()
