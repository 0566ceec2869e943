"""Converts a BERT or RoBERTa checkpoint to the tensors that `BertNetwork` reads."""

from dataclasses import fields
from typing import Any, Literal

import torch
from torch import Tensor, nn

from model.nn.integer_weight import IntegerWeight
from model.prepared import PreparedWeights
from model.text.encoder_tokenizer import serialize_tokenizer
from model.text.encoder_transformers import Head, get_labels, load_transformers_encoder

_EMBEDDING_CHUNK_ROWS = 4096  # a multilingual table in one piece would set the peak memory


@torch.no_grad()
def prepare_bert(name: str, head: Head, bits: Literal[8, 16]) -> PreparedWeights:
    tokenizer, model = load_transformers_encoder(name, head)
    config = model.config
    is_roberta = config.model_type != "bert"
    embeddings = model.base_model.embeddings
    norms = {"embedding_norm": embeddings.LayerNorm}
    linear_layers: dict[str, list[nn.Linear]] = {}
    for index, layer in enumerate(model.base_model.encoder.layer):
        attention = layer.attention.self
        linear_layers[f"{index}.qkv"] = [attention.query, attention.key, attention.value]
        linear_layers[f"{index}.attention_output"] = [layer.attention.output.dense]
        linear_layers[f"{index}.up"] = [layer.intermediate.dense]
        linear_layers[f"{index}.down"] = [layer.output.dense]
        norms[f"{index}.attention_norm"] = layer.attention.output.LayerNorm
        norms[f"{index}.output_norm"] = layer.output.LayerNorm
    if head != "none":
        pooler, classifier = _get_head_layers(model, head)
        linear_layers |= {"pooler": [pooler], "classifier": [classifier]}

    first_position = config.pad_token_id + 1 if is_roberta else 0
    tensors = _quantize_embeddings(embeddings.word_embeddings.weight, bits)
    tensors["positions"] = embeddings.position_embeddings.weight[first_position:].clone()
    tensors["types"] = embeddings.token_type_embeddings.weight.clone()
    tensors["tokenizer"] = serialize_tokenizer(tokenizer)
    for prefix, norm in norms.items():
        tensors |= {f"{prefix}.{key}": value.clone() for key, value in norm.named_parameters()}
    for prefix, layers in linear_layers.items():
        weight = torch.cat([layer.weight for layer in layers])
        bias = torch.cat([layer.bias for layer in layers])
        quantized = IntegerWeight.quantize(weight, bias, bits)
        tensors |= {f"{prefix}.{f.name}": getattr(quantized, f.name) for f in fields(quantized)}
    metadata: dict[str, Any] = {
        "layer_count": config.num_hidden_layers,
        "max_length": min(tokenizer.model_max_length, len(tensors["positions"])),
        "head_count": config.num_attention_heads,
        "epsilon": config.layer_norm_eps,
        "labels": get_labels(config),
        "problem_type": config.problem_type,
        "linear_layers": list(linear_layers),
    }
    return PreparedWeights(tensors, metadata)


def _get_head_layers(model: Any, head: Head) -> tuple[nn.Linear, nn.Linear]:
    """Return the linear layers before and after the head's tanh."""
    if model.config.model_type != "bert":
        return model.classifier.dense, model.classifier.out_proj
    classifier = model.classifier if head == "classifier" else model.cls.seq_relationship
    return model.bert.pooler.dense, classifier


def _quantize_embeddings(weight: Tensor, bits: int) -> dict[str, Tensor]:
    """Return `weight`, [token, hidden], as integers with one scale per token."""
    dtype = torch.int8 if bits == 8 else torch.int16
    values = torch.empty(weight.shape, dtype=dtype)
    scales = torch.empty(len(weight), 1)
    for start in range(0, len(weight), _EMBEDDING_CHUNK_ROWS):
        rows = slice(start, start + _EMBEDDING_CHUNK_ROWS)
        maxima = weight[rows].abs().amax(1, keepdim=True)
        scales[rows] = maxima.clamp(min=1e-20) / torch.iinfo(dtype).max
        values[rows] = (weight[rows] / scales[rows]).round()
    return {"words": values, "word_scales": scales}
