"""The optimizers: a whitened one for online rounds, and AdamW for the offline methods."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Protocol

import torch
from safetensors.torch import load, save
from torch import Tensor

from model.config import OptimizerConfig
from model.nn.lora import LoraAdapter

_EPSILON = 1e-20
_ADAM_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


class Optimizer(Protocol):
    def step(self, lr_scale: float = 1.0) -> None:
        """Apply the accumulated gradients at `lr_scale` times the learning rate, and clear them."""


class _LoraFactor(NamedTuple):
    tensor: Tensor
    is_transposed: bool  # LoRA's B is [outputs, rank], and is processed as [rank, outputs]

    def get_gradient(self) -> Tensor:
        gradient = torch.zeros_like(self.tensor) if self.tensor.grad is None else self.tensor.grad
        return gradient.T if self.is_transposed else gradient


class WhitenedLoraOptimizer:
    """Preconditions each LoRA factor's gradient by the inverse covariance of its recent gradients.

    A few directions, such as ending the reply sooner, dominate every gradient. Adam overshoots and
    oscillates along them, and hardly moves along the others. This is full-matrix AdaGrad on a
    window (Agarwal et al. 2019), with the inverse in place of the inverse square root.
    """

    def __init__(self, adapter: LoraAdapter, state: bytes | None, config: OptimizerConfig) -> None:
        """`state` is the output of `to_bytes`, or None to start without history."""
        self._config = config
        self._state = load(state) if state else {}
        # Factors of the same shape are updated as one batch.
        self._factors_by_shape: dict[str, list[_LoraFactor]] = defaultdict(list)
        for _, (lora_a, lora_b) in sorted(adapter.factors.items()):
            for factor in (_LoraFactor(lora_a, False), _LoraFactor(lora_b, True)):
                shape = "x".join(map(str, factor.tensor.shape))
                self._factors_by_shape[shape].append(factor)

    @torch.no_grad()
    def step(self, lr_scale: float = 1.0) -> None:
        """Move each entry by about `lr_scale` times the learning rate, and clear the gradients."""
        learning_rate = self._config.learning_rate * lr_scale
        for shape, factors in self._factors_by_shape.items():
            gradients = torch.stack([factor.get_gradient() for factor in factors])
            updates = self._compute_updates(shape, gradients)
            for factor, update in zip(factors, updates, strict=True):
                factor.tensor.sub_(
                    update.T if factor.is_transposed else update, alpha=learning_rate
                )
                factor.tensor.grad = None

    def to_bytes(self) -> bytes:
        """Return the momentum and the latest gradients as bfloat16 safetensors."""
        tensors = {}
        for name, tensor in self._state.items():
            rank = self._state[name.replace("window", "momentum")].shape[1]
            latest = tensor[:, : rank * self._config.saved_window_size]
            tensors[name] = latest.to("cpu", torch.bfloat16).contiguous()
        return save(tensors)

    def _compute_updates(self, shape: str, gradients: Tensor) -> Tensor:
        """Add `gradients` to the state. Return the momentum. Both are [factors, rank, width]."""
        config = self._config
        rank = gradients.shape[1]
        history = self._state.get(f"{shape}.window", gradients[:, :0]).to(gradients)
        window = torch.cat([gradients, history[:, : rank * (config.window_size - 1)]], 1)
        direction = _whiten_gradients(window, rank, config.damping)
        momentum = self._state.get(f"{shape}.momentum", torch.zeros_like(direction)).to(direction)
        momentum.lerp_(direction, 1 - config.momentum)
        self._state |= {f"{shape}.window": window, f"{shape}.momentum": momentum}
        return momentum


def _whiten_gradients(window: Tensor, rank: int, damping: float) -> Tensor:
    """Return the newest gradient times the damped inverse covariance of `window`, with an RMS of 1.

    `window` is [factors, gradients * rank, width], newest first. The result has `rank` rows.
    """
    gram = window @ window.mT
    mean_eigenvalue = gram.diagonal(dim1=1, dim2=2).mean(1)[:, None, None] + _EPSILON
    identity = torch.eye(gram.shape[1], device=gram.device)
    inverse: Tensor = torch.linalg.inv_ex(gram / mean_eigenvalue + damping * identity).inverse
    direction = inverse[:, :rank] @ window
    rms = direction.square().mean((1, 2), keepdim=True).sqrt()
    return direction / (rms + _EPSILON)


class ClippedAdamW:
    """AdamW with the gradient norm clipped at 1, and a state that consists only of tensors."""

    def __init__(
        self, parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0
    ) -> None:
        self.parameters = [parameter.requires_grad_() for parameter in parameters]
        self._learning_rate = learning_rate
        self._adam = torch.optim.AdamW(
            self.parameters, learning_rate, betas=(0.9, 0.98), weight_decay=weight_decay, fused=True
        )

    def step(self, lr_scale: float = 1.0) -> None:
        """Apply the accumulated gradients at `lr_scale` times the learning rate, and clear them."""
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.parameters, 1.0)
        if not gradient_norm.isfinite():
            raise FloatingPointError(f"the gradient is not finite (norm {gradient_norm})")
        self._adam.param_groups[0]["lr"] = lr_scale * self._learning_rate
        self._adam.step()
        self._adam.zero_grad()

    def minimize(self, loss: Tensor, lr_scale: float = 1.0) -> float:
        """Take one step on the scalar `loss`, and return its value."""
        torch.autograd.backward(loss, inputs=self.parameters)
        self.step(lr_scale)
        return loss.item()

    def state_dict(self) -> dict[str, Tensor]:
        """Return CPU copies of the parameters and of Adam's state."""
        state = {}
        for index, parameter in enumerate(self.parameters):
            tensors = {"weight": parameter, **self._adam.state.get(parameter, {})}
            for name, tensor in tensors.items():
                state[f"{index}.{name}"] = tensor.detach().to("cpu", copy=True)
        return state

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the parameters and Adam's state from the output of `state_dict`."""
        for index, parameter in enumerate(self.parameters):
            parameter.copy_(state[f"{index}.weight"])
            if f"{index}.step" in state:
                self._adam.state[parameter] = {
                    name: state[f"{index}.{name}"].to(parameter.device, copy=True)
                    for name in _ADAM_STATE_KEYS
                }
