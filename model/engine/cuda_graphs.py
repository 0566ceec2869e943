"""CUDA graphs: a step's kernel launches are captured once and replayed as a single launch."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

import torch
from cachetools import LRUCache
from torch import Tensor

_MAX_GRAPHS = 256

StepFunction = Callable[..., Tensor]


class CudaGraphCache:
    def __init__(self) -> None:
        # None marks a key that has run eagerly once and has not been captured.
        self._graphs: LRUCache[Hashable, StepFunction | None] = LRUCache(_MAX_GRAPHS)
        # Graphs share their output buffers, because each holds megabytes of logits.
        self._output_buffers: dict[torch.Size, Tensor] = {}

    def run(self, key: Hashable, step: StepFunction, inputs: Sequence[Tensor]) -> Tensor:
        """Return `step(*inputs)`. `step` must depend only on `key` and `inputs`.

        The first call for a key and input shapes runs eagerly: lazy initialization must not be
        captured, and a shape that occurs once is not worth capturing. The second call captures.
        """
        graph_key = key, *(tensor.shape for tensor in inputs)
        if graph_key not in self._graphs:
            result = step(*inputs)
            self._output_buffers.setdefault(result.shape, torch.empty_like(result))
            self._graphs[graph_key] = None
            return result
        replay = self._graphs[graph_key]
        if replay is None:
            replay = self._graphs[graph_key] = self._capture_graph(step, inputs)
        return replay(*inputs)

    @cached_property
    def _memory_pool(self) -> torch.cuda._POOL_HANDLE:
        """One pool for all graphs: they run one at a time, and each result is copied out."""
        return torch.cuda.graph_pool_handle()

    def _capture_graph(self, step: StepFunction, inputs: Sequence[Tensor]) -> StepFunction:
        """Capture `step`, and return a function that replays it on new inputs."""
        input_buffers = [tensor.clone() for tensor in inputs]
        graph = torch.cuda.CUDAGraph()
        # "thread_local" lets other threads load adapters during the capture.
        with torch.cuda.graph(graph, self._memory_pool, capture_error_mode="thread_local"):
            result = step(*input_buffers)
            output_buffer = self._output_buffers[result.shape].copy_(result)

        def replay_graph(*new_inputs: Tensor) -> Tensor:
            for buffer, values in zip(input_buffers, new_inputs, strict=True):
                buffer.copy_(values)
            graph.replay()
            return output_buffer.clone()

        return replay_graph
