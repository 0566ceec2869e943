"""A toxicity model with random weights."""

from pathlib import Path

import torch
from transformers import BertTokenizer, ModernBertConfig, ModernBertForSequenceClassification


def save_classifier(directory: Path, logits: dict[str, float]) -> Path:
    """Save a model whose hidden layers have no biases, and that outputs `logits` for any text."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    BertTokenizer({token: index for index, token in enumerate(tokens)}).save_pretrained(directory)
    config = ModernBertConfig(
        vocab_size=len(tokens),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=0,
        bos_token_id=2,
        cls_token_id=2,
        eos_token_id=3,
        sep_token_id=3,
        id2label=dict(enumerate(logits)),
    )
    network = ModernBertForSequenceClassification(config)
    network.classifier.weight.data.zero_()
    network.classifier.bias.data = torch.tensor(list(logits.values()))
    network.save_pretrained(directory)
    return directory
