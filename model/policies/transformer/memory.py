"""Chooses a weight format with which the API and the worker fit on one device together."""

import logging
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import torch

from model.errors import InsufficientMemoryError
from model.kernels.integer_simd import GROUP_SIZE
from model.nn.linear import WeightFormat
lazy from model.nn.transformers_model import get_auto_class

log = logging.getLogger(__name__)

_GIB = 1 << 30
_FORMAT_DESCRIPTIONS = {"single": "in one copy, which is slower", "int8": "at 8 bits"}
_CGROUP_LIMIT_FILE = Path("/sys/fs/cgroup/memory.max")
_INT8_BYTES_PER_PARAMETER = 1 + 2 / GROUP_SIZE  # with one bfloat16 scale per group
# Besides the weights and the KV cache: libraries or a CUDA context, and the worker's activations.
_API_OVERHEAD_BYTES = 0.75 * _GIB
_WORKER_OVERHEAD_BYTES = 2.25 * _GIB


@dataclass(frozen=True)
class ParameterCounts:
    total: int
    linear: int  # in the weights of linear layers, including the output head
    tied: int  # of `total`, those that the output head shares with the embedding

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """Return the counts for the transformers `config`, without loading any weight."""
        with torch.device("meta"):
            model = get_auto_class(config).from_config(deepcopy(config), trust_remote_code=False)
        layers = (module for module in model.modules() if isinstance(module, torch.nn.Linear))
        untied_count = sum(
            parameter.numel() for _, parameter in model.named_parameters(remove_duplicate=False)
        )
        total = model.num_parameters()
        return cls(total, sum(layer.weight.numel() for layer in layers), untied_count - total)


@dataclass(frozen=True)
class MemoryEstimate:
    parameter_counts: ParameterCounts
    dtype: torch.dtype
    cache_bytes: int = 0  # reserved on the device for the API's KV cache
    is_llama: bool = True  # `LlamaModel` stores the output head separately, even if it is tied
    is_mapped: bool = False  # whether the API and the worker share the weights' pages
    allow_integers: bool = False  # whether 16-bit integers replace float32

    @property
    def stored_parameter_count(self) -> int:
        counts = self.parameter_counts
        return counts.total + (counts.tied if self.is_llama else 0)

    def get_serving_bytes(self, weight_format: WeightFormat) -> float:
        """Return the memory that the API process needs."""
        return self._get_weight_bytes(weight_format) + self.cache_bytes + _API_OVERHEAD_BYTES

    def get_total_bytes(self, weight_format: WeightFormat) -> float:
        """Return the memory that the API and the worker need together."""
        worker_bytes = 0.0 if self.is_mapped else self._get_weight_bytes(weight_format)
        if weight_format == "fastest" and self.dtype == torch.bfloat16:
            # oneDNN's packed copy is never shared, and the backward pass needs the dense one too.
            copy_count = 2 if self.is_mapped else 1
            worker_bytes += copy_count * self.parameter_counts.linear * self.dtype.itemsize
        return self.get_serving_bytes(weight_format) + worker_bytes + _WORKER_OVERHEAD_BYTES

    def _get_weight_bytes(self, weight_format: WeightFormat) -> float:
        item_size = torch.int16.itemsize if self.allow_integers else self.dtype.itemsize
        bytes_per_parameter = {
            "fastest": item_size + _INT8_BYTES_PER_PARAMETER,
            "single": item_size,
            "int8": _INT8_BYTES_PER_PARAMETER,
        }
        linear_count = self.parameter_counts.linear
        other_count = self.stored_parameter_count - linear_count
        return linear_count * bytes_per_parameter[weight_format] + other_count * item_size


def get_device_memory(device: torch.device) -> int:
    """Return the total bytes, not the free ones, so that the API and the worker choose alike."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    if device.type == "mps":
        return int(torch.mps.recommended_max_memory())
    limit = _CGROUP_LIMIT_FILE.read_text().strip() if _CGROUP_LIMIT_FILE.exists() else "max"
    total_bytes = psutil.virtual_memory().total
    return min(total_bytes, int(limit)) if limit.isdigit() else total_bytes


def choose_weight_format(
    name: str, estimate: MemoryEstimate, formats: list[WeightFormat], device_bytes: int
) -> WeightFormat:
    """Return the first of `formats` with which the API and the worker fit in `device_bytes`.

    If only the API fits, log a warning and return the last. If it does not fit either, raise
    `InsufficientMemoryError`.
    """
    for weight_format in formats:
        if estimate.get_total_bytes(weight_format) <= device_bytes:
            if weight_format != formats[0]:
                description = _FORMAT_DESCRIPTIONS[weight_format]
                device_gib = device_bytes / _GIB
                log.info("To fit in %.1f GiB, %s is held %s.", device_gib, name, description)
            return weight_format
    smallest_format = formats[-1]
    serving_bytes = estimate.get_serving_bytes(smallest_format)
    total_bytes = estimate.get_total_bytes(smallest_format)
    parameter_count = estimate.parameter_counts.total
    fixed_bytes = estimate.cache_bytes + _API_OVERHEAD_BYTES + _WORKER_OVERHEAD_BYTES
    fitting_fraction = max(device_bytes - fixed_bytes, 0) / (total_bytes - fixed_bytes)
    message = (
        f"{name} has {parameter_count / 1e9:.1f} billion weights, and needs "
        f"{serving_bytes / _GIB:.1f} GiB to serve, or {total_bytes / _GIB:.1f} to train too. "
        f"This device has {device_bytes / _GIB:.1f} GiB, enough to serve and train "
        f"{parameter_count * fitting_fraction / 1e9:.1f} billion"
    )
    if serving_bytes > device_bytes:
        raise InsufficientMemoryError(message)
    log.warning("%s. Run the worker on another machine.", message)
    return smallest_format
