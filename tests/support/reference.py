"""Reference outputs: transformers in float32 on the CPU, with the adapter file loaded by PEFT."""

import torch
from peft import LoraConfig, PeftModel
from transformers import AutoModelForCausalLM

from tests.support.adapters import RANK


def load_reference_model(model_name, adapter, adapter_directory):
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    if adapter is None:
        return model
    is_transposed = model.config.model_type == "gpt2"
    LoraConfig(
        r=RANK, lora_alpha=RANK, target_modules=list(adapter.factors), fan_in_fan_out=is_transposed
    ).save_pretrained(adapter_directory)
    (adapter_directory / "adapter_model.safetensors").write_bytes(adapter.to_bytes())
    return PeftModel.from_pretrained(model, adapter_directory)


@torch.no_grad()
def compute_reference_logprobs(model, example):
    logits = model(torch.tensor([example.input_ids])).logits[0, -len(example.token_ids) :]
    return logits.log_softmax(-1)[range(len(example.token_ids)), example.token_ids].tolist()
