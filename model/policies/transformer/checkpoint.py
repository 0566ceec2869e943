"""Reads a chat model's checkpoint with transformers. Only a cache miss or an export needs it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from math import prod

import torch
from safetensors import safe_open
lazy from transformers import PreTrainedModel

from model.errors import InsufficientMemoryError, UnusableModelError
from model.hub import (
    Checkpoint,
    ModelSource,
    find_checkpoint_directory,
    load_from_hub,
    summarize_error,
)
lazy from model.nn.transformers_model import get_auto_class
lazy from model.policies.transformer.quantization import get_dequantization_options

_DIGEST_VALUES_PER_TENSOR = 1024
_FLOAT_DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}


def load_checkpoint(
    name: str, dtype: torch.dtype, is_expected: Callable[[Checkpoint], bool] | None = None
) -> Checkpoint:
    """Return the transformers objects of the chat model `name`; see `hub.load_from_hub`."""
    with wrap_loading_errors(name):
        return load_from_hub(name, lambda source: read_checkpoint(source, dtype), is_expected)


def read_checkpoint(source: ModelSource, dtype: torch.dtype | str) -> Checkpoint:
    config = source.load_config()
    options = get_dequantization_options(source.name, config)
    return source.load_checkpoint(
        get_auto_class(config), is_chat_model=True, dtype=dtype, **options
    )


def map_checkpoint(source: ModelSource) -> Checkpoint:
    """Return the checkpoint in the dtype of its files, in which transformers maps the weights."""
    checkpoint = read_checkpoint(source, _find_stored_dtype(source) or "auto")
    # "auto" trusts the config, which can be wrong. The files have been downloaded by now.
    dtype = _find_stored_dtype(source) or checkpoint.model.dtype
    return checkpoint if dtype == checkpoint.model.dtype else read_checkpoint(source, dtype)


def compute_weights_digest(model: PreTrainedModel) -> str:
    """Return a SHA-256 of strided values from every tensor, equal in float32 and bfloat16."""
    tensor_samples = []
    for parameter in model.parameters():
        values = parameter.detach().flatten()
        stride = max(1, len(values) // _DIGEST_VALUES_PER_TENSOR) | 1
        tensor_samples.append(values[::stride].bfloat16().float().numpy().tobytes())
    # Sorted and without names, because a transformers release may rename or reorder layers.
    return sha256(b"".join(sorted(tensor_samples))).hexdigest()


@contextmanager
def wrap_loading_errors(name: str) -> Iterator[None]:
    """Re-raise any exception as an `UnusableModelError` that names the model."""
    try:
        yield
    except UnusableModelError, InsufficientMemoryError:
        raise
    except Exception as error:  # a corrupt file can raise any type, including a bare `Exception`
        raise UnusableModelError(f"{name} can't be loaded ({summarize_error(error)})") from error


def _find_stored_dtype(source: ModelSource) -> torch.dtype | None:
    """Return the dtype of the largest unquantized tensor in the local safetensors files, if any."""
    directory = find_checkpoint_directory(source.name, source.revision)
    sizes_and_dtypes = []
    for path in directory.glob("model*.safetensors") if directory else ():
        with safe_open(path, framework="pt") as file:
            views = map(file.get_slice, file.keys())
            sizes_and_dtypes += [(prod(view.get_shape()), view.get_dtype()) for view in views]
    dtype_names = (name for _, name in sorted(sizes_and_dtypes, reverse=True))
    return next((_FLOAT_DTYPES[name] for name in dtype_names if name in _FLOAT_DTYPES), None)
