"""Signals each completed unit of work, so that a watchdog can tell a slow job from a hung one.

A unit is small whatever the model's size: one layer of a forward or backward pass, or one iteration
of a fit. Tokens are counted separately, for a progress estimate.
"""

from collections.abc import Callable
from contextvars import ContextVar
from threading import Event

lazy import torch

work_completed = Event()  # cleared by the watchdog, if there is one
# Receives each number of tokens that a language model has processed, cached prefixes included.
token_listener: ContextVar[Callable[[int], None] | None] = ContextVar(
    "token_listener", default=None
)


def record_tokens(token_count: int) -> None:
    if listener := token_listener.get():
        listener(token_count)


def record_work_unit() -> None:
    work_completed.set()


def record_layer_output(output: object) -> None:
    """Record a layer's forward pass now, and its backward pass when that reaches `output`."""
    record_work_unit()
    if isinstance(output, torch.Tensor) and output.requires_grad:
        output.register_hook(lambda _: record_work_unit())


def install_module_hook() -> torch.utils.hooks.RemovableHandle:
    """Record the passes of every `nn.Module` in this process."""
    return torch.nn.modules.module.register_module_forward_hook(
        lambda _module, _inputs, output: record_layer_output(output)
    )
