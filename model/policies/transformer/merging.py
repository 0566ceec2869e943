"""Exports a base model with an adapter merged into its weights."""

from pathlib import Path
from typing import cast

import torch
from peft import LoraConfig, get_peft_model, set_peft_model_state_dict
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from model.errors import UnusableModelError
from model.hub import Checkpoint
from model.nn.lora import LoraAdapter
from model.policies.transformer.checkpoint import compute_weights_digest, load_checkpoint


def save_merged_model(
    name: str, weights_digest: str, adapter: LoraAdapter | None, output_directory: Path
) -> None:
    """Write the model `name`, merged with `adapter`, and its tokenizer to `output_directory`.

    The weights are float32, because much of an adapter's update is below bfloat16's resolution.
    """
    checkpoint = load_merged_checkpoint(name, weights_digest, adapter)
    checkpoint.model.save_pretrained(output_directory)
    checkpoint.tokenizer.save_pretrained(output_directory)


def load_merged_checkpoint(
    name: str, weights_digest: str, adapter: LoraAdapter | None
) -> Checkpoint:
    """Return the model `name` in float32, merged with `adapter`.

    Raises `UnusableModelError` unless the base weights match `weights_digest`.
    """

    def has_expected_weights(checkpoint: Checkpoint) -> bool:
        return compute_weights_digest(checkpoint.model) == weights_digest

    checkpoint = load_checkpoint(name, torch.float32, has_expected_weights)
    if not has_expected_weights(checkpoint):
        raise UnusableModelError(f"{name} no longer has the weights that this version builds on")
    model = _merge_adapter(checkpoint.model, name, adapter) if adapter else checkpoint.model
    return checkpoint._replace(model=model)


def _merge_adapter(model: PreTrainedModel, name: str, adapter: LoraAdapter) -> PreTrainedModel:
    # GPT-2's Conv1D stores its weight as [input, output].
    is_transposed = any(isinstance(model.get_submodule(layer), Conv1D) for layer in adapter.factors)
    config = LoraConfig(**adapter.get_peft_config(name), fan_in_fan_out=is_transposed)
    peft_model = get_peft_model(model, config)
    set_peft_model_state_dict(peft_model, adapter.state_dict())
    return cast(PreTrainedModel, peft_model.merge_and_unload())
