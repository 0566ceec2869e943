"""Loads a pretrained chat model, from a hub name or a directory, as a policy."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from typing import Any

import torch
from safetensors.torch import save

from model.engine.model_runner import PagedModelRunner
from model.errors import MissingDeviceError, UnusableModelError
from model.kernels.compiler import compile_in_background, warm_up_kernels
from model.kernels.simd import HAS_AVX2
from model.nn.linear import LinearConfig, WeightFormat, prepare_linear
from model.nn.llama import LlamaModel
from model.nn.llama_weights import LlamaArchitecture, prepare_llama_tensors
from model.nn.protocols import CacheBudget, LanguageModel
from model.policies.policy import Policy
from model.policies.transformer.base_model import BaseModel, ConfigSummary, load_base_model
from model.policies.transformer.checkpoint import (
    compute_weights_digest,
    map_checkpoint,
    read_checkpoint,
    wrap_loading_errors,
)
from model.policies.transformer.memory import (
    MemoryEstimate,
    choose_weight_format,
    get_device_memory,
)
from model.policies.transformer.on_demand import OnDemandPolicy
from model.policies.transformer.remote import RemotePolicy
from model.precision import get_native_dtype
from model.prepared import PreparedWeights, load_prepared_weights
lazy from model.nn.transformers_model import TransformersModel, get_lora_target_shapes

log = logging.getLogger(__name__)

_LAYOUT_VERSION = 1  # of `prepare_llama_tensors`; `_hash_linear_layout` covers the linear layers
_KERNEL_CACHE_TIMEOUT_SECONDS = 3  # enough to load the kernels that an earlier start compiled
_EXPLICIT_DTYPES = {"bfloat16": torch.bfloat16, "float32": torch.float32}


class PagedLlamaModel(LlamaModel):
    """A `LlamaModel` that the engine serves with a paged KV cache."""

    def create_runner(self, budget: CacheBudget) -> PagedModelRunner:
        return PagedModelRunner(self.forward, self.kv_shape, budget, self.context_length)


@dataclass(frozen=True)
class _NetworkPlan:
    architecture: LlamaArchitecture | None  # None if transformers runs the model
    context_length: int
    linear_config: LinearConfig
    compilation: Future[None] | None  # None if the first call of a kernel compiles it


def load_policy(
    name: str,
    *,
    context_length: int,
    device: str = "auto",
    precision: str = "auto",
    for_training: bool = False,
    cache_bytes: int = 0,
    wait_for_kernels: bool = True,
    on_demand: bool = False,
    fingerprint: str | None = None,
) -> Policy:
    """Return the chat model `name` as a policy, with `context_length` capped at the model's own.

    `cache_bytes` is the size of the API's KV cache, which a GPU must have memory for. Unless
    `wait_for_kernels`, the CPU kernels compile in the background, and PyTorch serves meanwhile if
    the weight format allows. With `on_demand`, the result is an `OnDemandPolicy`. `fingerprint`
    identifies the base of the existing versions: a hub revision that has it is preferred to the
    pinned one.

    Raises `UnusableModelError`, `MissingDeviceError` or `InsufficientMemoryError`.
    """
    torch_device = choose_device(device)
    if torch_device.type == "cuda":
        # cuDNN plans attention again for each new shape, and few shapes recur here.
        torch.backends.cuda.enable_cudnn_sdp(False)
    is_cpu = torch_device.type == "cpu"
    dtype = _EXPLICIT_DTYPES.get(precision) or get_native_dtype(torch_device)

    @cache  # a first start also calls it before the download, to fail or to compile early
    def plan_network(config: ConfigSummary) -> _NetworkPlan:
        clamped_length = config.clamp_context_length(context_length)
        architecture = config.llama_architecture
        if architecture and not architecture.supports_context_length(clamped_length):
            architecture = None
        is_llama = architecture is not None
        use_kernels = is_cpu and architecture is not None and architecture.supports_cpu_kernels
        allow_integers = precision == "auto"
        estimate = MemoryEstimate(
            config.parameter_counts,
            dtype,
            cache_bytes=cache_bytes if is_llama and not is_cpu else 0,
            is_llama=is_llama,
            is_mapped=is_llama and is_cpu,
            allow_integers=use_kernels and allow_integers and HAS_AVX2,
        )
        formats = _list_weight_formats(precision, torch_device, is_llama)
        device_bytes = get_device_memory(torch_device)
        linear_config = LinearConfig(
            device=torch_device,
            dtype=dtype,
            weight_format=choose_weight_format(name, estimate, formats, device_bytes),
            use_kernels=use_kernels,
            for_training=for_training,
            allow_integers=allow_integers,
        )
        compilation = None
        if use_kernels and not wait_for_kernels:
            compilation = compile_in_background(_get_dtype_name(linear_config.kv_dtype))
        return _NetworkPlan(architecture, clamped_length, linear_config, compilation)

    base_model = load_base_model(name, fingerprint, plan_network)
    config = base_model.description.config
    plan = plan_network(config)
    fields = _get_policy_fields(base_model, context_length)
    load_network = partial(_load_network, base_model, plan)
    if not on_demand:
        return Policy(network=load_network(), **fields)
    return OnDemandPolicy(
        load_network=load_network,
        network_vocabulary_size=config.vocabulary_size,
        network_device=torch_device,
        **fields,
    )


def load_remote_policy(
    name: str, *, context_length: int, fingerprint: str | None = None
) -> RemotePolicy:
    """Return `name` as a policy without weights, which are read only to compute its identity."""
    base_model = load_base_model(name, fingerprint)
    return RemotePolicy(
        remote_vocabulary_size=base_model.description.config.vocabulary_size,
        **_get_policy_fields(base_model, context_length),
    )


def choose_device(name: str) -> torch.device:
    """Return the device `name`. "auto" is CUDA if it is available, and otherwise the CPU.

    "auto" is never MPS, which has neither the CPU's int8 kernels nor CUDA graphs.
    """
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        name = "cuda" if availability["cuda"] else "cpu"
    if not availability[name]:
        raise MissingDeviceError(f"PyTorch finds no {name} device")
    return torch.device(name)


def _get_policy_fields(base_model: BaseModel, context_length: int) -> dict[str, Any]:
    description = base_model.description
    return {
        "base": base_model.identity,
        "renderer": base_model.renderer,
        "context_length": description.config.clamp_context_length(context_length),
        "parameter_count": description.config.parameter_counts.total,
        "sampling_defaults": description.sampling_defaults,
    }


def _load_network(base_model: BaseModel, plan: _NetworkPlan) -> LanguageModel:
    config = plan.linear_config
    if plan.architecture is None:
        with wrap_loading_errors(base_model.source.name):
            model = read_checkpoint(base_model.source, config.dtype).model
        _check_weights_digest(base_model, compute_weights_digest(model))
        return TransformersModel(torch.nn.Module.to(model, config.device))
    weights = _load_llama_weights(base_model, plan.architecture, config)
    _check_weights_digest(base_model, weights.metadata["weights_digest"])
    shapes = {name: tuple(shape) for name, shape in weights.metadata["adapter_shapes"].items()}
    are_kernels_ready = _wait_for_compilation(plan.compilation, config)
    return PagedLlamaModel(
        plan.architecture, weights.tensors, shapes, plan.context_length, config, are_kernels_ready
    )


def _wait_for_compilation(
    compilation: Future[None] | None, config: LinearConfig
) -> Callable[[], bool]:
    """Return a function that tells whether to call the kernels, instead of PyTorch."""
    if compilation is None:
        return lambda: True
    wait([compilation], _KERNEL_CACHE_TIMEOUT_SECONDS)
    if config.is_integer_only:  # PyTorch can't multiply these weights
        if not compilation.done():
            log.info("Compiling the CPU kernels. Later starts skip this minute or two")
        if compilation.exception():
            warm_up_kernels(_get_dtype_name(config.kv_dtype))
        return lambda: True
    return lambda: compilation.done() and not compilation.exception()


def _load_llama_weights(
    base_model: BaseModel, architecture: LlamaArchitecture, config: LinearConfig
) -> PreparedWeights:
    source = base_model.source

    def prepare_weights() -> PreparedWeights:
        log.info("Preparing the weights of %s", source.name)
        with wrap_loading_errors(source.name):
            model = map_checkpoint(source).model
        metadata = {
            "weights_digest": compute_weights_digest(model),
            "adapter_shapes": get_lora_target_shapes(model),
        }
        return PreparedWeights(prepare_llama_tensors(model, architecture, config), metadata)

    if config.device.type != "cpu":  # a GPU can't share a mapped file
        return prepare_weights()
    dtype_name = _get_dtype_name(config.dtype)
    variant = f"{dtype_name}-{config.weight_format}-{'auto' if config.allow_integers else 'fixed'}"
    layout_version = f"{_LAYOUT_VERSION}, {_hash_linear_layout(config)}"
    return load_prepared_weights(
        source.name, variant, layout_version, prepare_weights, source.revision
    )


def _get_dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _hash_linear_layout(config: LinearConfig) -> str:
    """Return a digest of a prepared probe layer. The layout depends on the CPU's vector width."""
    weight = (torch.arange(64 * 128) * 37 % 251 - 125).view(64, 128) / 256
    tensors = prepare_linear(weight, torch.ones(64), config)
    return sha256(save(tensors)).hexdigest()


def _check_weights_digest(base_model: BaseModel, weights_digest: str) -> None:
    """An `OnDemandPolicy` reads the files long after it has computed its identity."""
    if weights_digest != base_model.description.weights_digest:
        raise UnusableModelError(
            f"The weights of {base_model.source.name} have changed since this process started. "
            "Restart it"
        )


def _list_weight_formats(
    precision: str, device: torch.device, is_llama: bool
) -> list[WeightFormat]:
    """Return the formats that the model and `precision` allow, fastest first."""
    if not is_llama:
        return ["single"]
    if precision == "int8":
        return ["int8"]
    formats: list[WeightFormat] = ["fastest", "single"] if device.type == "cpu" else ["single"]
    return [*formats, "int8"] if precision == "auto" else formats
