"""Dequantizes a quantized checkpoint as it loads, or refuses it."""

from typing import Any

from transformers.utils.quantization_config import FineGrainedFP8Config, Mxfp4Config

from model.errors import UnusableModelError

_DEQUANTIZABLE_METHODS = {"fp8": FineGrainedFP8Config, "mxfp4": Mxfp4Config}


def get_dequantization_options(name: str, config: Any) -> dict[str, Any]:
    """Return the `from_pretrained` options that give the model `name` plain linear layers.

    The engine and LoRA read those layers' weights, and would ignore a quantized layer's scales.
    Raises `UnusableModelError` if transformers cannot dequantize the checkpoint of `config`.
    """
    quantization = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
    if not quantization:
        return {}
    method = quantization.get("quant_method", "an unnamed method")
    if method not in _DEQUANTIZABLE_METHODS:
        raise UnusableModelError(
            f"{name} is quantized with {method}, and only unquantized, FP8 and MXFP4 checkpoints "
            "can be loaded. A backend such as Ollama or llama.cpp serves quantized models"
        )
    return {"quantization_config": _DEQUANTIZABLE_METHODS[method](dequantize=True)}
