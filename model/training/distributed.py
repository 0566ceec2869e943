"""Data parallelism: the main process runs the round, and every process takes a shard of a batch.

Accelerate starts the processes and assigns their devices. Each holds the whole frozen model, so
only adapters, loss inputs and adapter gradients are transferred.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from accelerate import PartialState
from torch import Tensor, distributed

from model.loss import LossInput, SequenceStats
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.types import Completion, SamplingParams

_TIMEOUT = timedelta(days=3650)  # the other processes block for as long as no round is due

_Request = tuple[list[int], SamplingParams]


class ProcessGroupError(BaseException):
    """A process has exited. No retry can fix that, so this bypasses `except Exception`."""


class DataParallelGroup:
    """The processes that `accelerate launch` started."""

    def __init__(self, state: PartialState) -> None:
        self.is_main_process: bool = state.is_main_process
        self._world_size: int = state.num_processes
        self._rank: int = state.process_index
        # NCCL would busy-wait on every GPU.
        self._group: Any = distributed.new_group(backend="gloo", timeout=_TIMEOUT)

    def wrap_policy(self, policy: Policy) -> DataParallelPolicy:
        """Return a policy that distributes the sampling and the gradients of `policy`."""
        return DataParallelPolicy(
            policy.base, policy.renderer, policy.network, policy.context_length, policy, self
        )

    def map_shards[Item, Result](
        self, policy: Policy, task: Callable[[Policy, list[Item]], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Return the result of `task` on one contiguous shard of `items` per process, by rank."""
        bounds = [len(items) * rank // self._world_size for rank in range(self._world_size + 1)]
        shards = [list(items[start:end]) for start, end in pairwise(bounds)]
        results = self._broadcast_and_gather(policy, [task, shards])
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def run_worker_loop(self, policy: Policy) -> None:
        """Run the main process's tasks on `policy`, until a process exits."""
        while True:
            self._broadcast_and_gather(policy, [None, None])

    def _broadcast_and_gather(self, policy: Policy, message: list[Any]) -> list[Any]:
        """Run the main process's `message`, [task, shards], and return the results by rank."""
        results: list[Any] = [None] * self._world_size
        try:
            distributed.broadcast_object_list(message, 0, self._group)
            task, shards = message
            result = _run_task(task, policy, shards[self._rank])
            destination = results if self.is_main_process else None
            distributed.gather_object(result, destination, 0, self._group)
        except RuntimeError as error:
            raise ProcessGroupError("Another training process has ended.") from error
        return results


@dataclass(frozen=True, eq=False)
class DataParallelPolicy(Policy):
    """The main process's policy. It computes what `local_policy` would, on all of `group`."""

    local_policy: Policy
    group: DataParallelGroup

    def sample(
        self,
        requests: Sequence[_Request],
        adapter: LoraAdapter | None,
        seeds: Sequence[int] | None = None,
    ) -> list[Completion]:
        """Return one completion for each of `requests`, in order."""
        task = partial(_sample_shard, _serialize_adapter(adapter))
        missing_seeds: Sequence[int | None] = [None] * len(requests)
        items = list(zip(requests, seeds or missing_seeds, strict=True))
        shards = self.group.map_shards(self.local_policy, task, items)
        return [*completions for completions in shards]

    def accumulate_gradients(
        self,
        adapter: LoraAdapter | None,
        ref_adapter: LoraAdapter | None,
        examples: Sequence[LossInput],
        *,
        use_kl: bool = True,
    ) -> list[SequenceStats]:
        """Add the sum of the shards' gradients to `adapter`, and return the statistics in order."""
        parameters = adapter.state_dict() if adapter and torch.is_grad_enabled() else {}
        task = partial(
            _compute_shard_gradients,
            adapter_bytes=_serialize_adapter(adapter),
            ref_adapter_bytes=_serialize_adapter(ref_adapter),
            requires_grad=any(parameter.requires_grad for parameter in parameters.values()),
            use_kl=use_kl,
        )
        all_stats: list[SequenceStats] = []
        for stats, gradients in self.group.map_shards(self.local_policy, task, examples):
            all_stats += stats
            for name, cpu_gradient in gradients.items():
                parameter = parameters[name]
                gradient = cpu_gradient.to(self.network.device)
                parameter.grad = gradient if parameter.grad is None else parameter.grad + gradient
        return all_stats


def _run_task(task: Callable[..., object], policy: Policy, items: list[object]) -> object:
    """Return the result of `task` or its exception: raising would block the other processes."""
    try:
        return task(policy, items)
    except Exception as error:
        return error


def _serialize_adapter(adapter: LoraAdapter | None) -> bytes | None:
    return adapter.to_bytes() if adapter else None


def _sample_shard(
    adapter_bytes: bytes | None, policy: Policy, items: Sequence[tuple[_Request, int | None]]
) -> list[Completion]:
    adapter = policy.load_adapter(adapter_bytes) if adapter_bytes else None
    requests = [request for request, _ in items]
    seeds = [seed for _, seed in items if seed is not None]
    return policy.sample(requests, adapter, seeds or None)


def _compute_shard_gradients(
    policy: Policy,
    inputs: list[LossInput],
    *,
    adapter_bytes: bytes | None,
    ref_adapter_bytes: bytes | None,
    requires_grad: bool,
    use_kl: bool,
) -> tuple[list[SequenceStats], dict[str, Tensor]]:
    adapter = None
    if adapter_bytes:
        device = policy.network.device
        adapter = LoraAdapter.from_bytes(adapter_bytes).copy(device, trainable=requires_grad)
    ref_adapter = policy.load_adapter(ref_adapter_bytes) if ref_adapter_bytes else None
    with torch.set_grad_enabled(requires_grad):
        stats = policy.accumulate_gradients(adapter, ref_adapter, inputs, use_kl=use_kl)
    parameters = adapter.state_dict() if adapter else {}
    gradients = {
        name: parameter.grad.cpu()
        for name, parameter in parameters.items()
        if parameter.grad is not None
    }
    return stats, gradients
