"""Serializes an adapter in the format that PEFT and vLLM load."""

import json

from app.store.artifacts import ADAPTER_CONFIG_FILE, ADAPTER_FILE
from model.identity import CUSTOM_BASE
from model.nn.lora import LoraAdapter


def serialize_adapter(adapter: LoraAdapter, model: str) -> dict[str, bytes]:
    """Return the files of `adapter` by name. `model` is the name of its base model."""
    files = {ADAPTER_FILE: adapter.to_bytes()}
    if model != CUSTOM_BASE.name:  # neither can run a custom model
        files[ADAPTER_CONFIG_FILE] = json.dumps(adapter.get_peft_config(model), indent=1).encode()
    return files
