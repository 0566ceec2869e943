"""Tiny chat models with random weights, built without network access."""

from pathlib import Path
from typing import Any

CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
START = "<|startoftext|>"

_CORPUS = [
    "You are a helpful, friendly assistant.",
    "system user assistant",
    "hello hello hello he he he llo llo llo",
    "What is the weather like today? Tell me about the sea. Would you like to know more?",
    "Thank you, that is a good answer. I am not sure what you mean.",
]
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,  # the minimum that the CPU kernels support
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,  # wide enough for a reply to depend on its prompt
}


def build_tokenizer(template: str | None = CHATML, *, adds_start: bool = False) -> Any:
    """Return a byte-level BPE tokenizer: it encodes any text, and an emoji as several tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=384,
        special_tokens=[START, "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    if adds_start:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{START} $A", special_tokens=[(START, 0)]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=START, eos_token="<|im_end|>", chat_template=template
    )


def save_model(
    directory: Path,
    model_type: str = "llama",
    *,
    tokenizer: Any = None,
    seed: int = 0,
    **config: Any,
) -> Path:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    tokenizer = tokenizer or build_tokenizer()
    token_config = {
        "vocab_size": len(tokenizer),
        "bos_token_id": 0,
        "eos_token_id": tokenizer.eos_token_id,
    }
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(model_type, **_SIZES | token_config | config)
        )
        # Perturb norms (1) and biases (0), or omitting one would not change the output.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory
