"""A model with random weights in a real shape, for timing on a machine that can't download one.

        python -m benchmarks.random_weights OUTPUT_DIRECTORY [--large]

It takes the shape and the tokenizer of `--like`. With `--large` the layers are Llama 2 7B's.
"""

from pathlib import Path
from typing import Any

import torch
import typer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from model.policies.transformer.loading import choose_device

_LLAMA_7B = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "head_dim": 128,
    "tie_word_embeddings": False,
}


def main(
    output_directory: Path, like: str = "HuggingFaceTB/SmolLM2-360M-Instruct", large: bool = False
) -> None:
    config = AutoConfig.from_pretrained(like, **_LLAMA_7B if large else {})
    torch.manual_seed(0)
    with choose_device("auto"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(output_directory)
    tokenizer: Any = AutoTokenizer.from_pretrained(like)
    tokenizer.save_pretrained(output_directory)
    print(f"{model.num_parameters() / 1e9:.2f} billion weights in {output_directory}")


if __name__ == "__main__":
    typer.run(main)
