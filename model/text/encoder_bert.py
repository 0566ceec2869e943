"""BERT and RoBERTa on integer weights that are mapped from a prepared file."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from model.kernels.bert import add_and_normalize, apply_gelu, attend
from model.kernels.simd import SIZE_MULTIPLE, Array
from model.nn.integer_weight import LAYOUT_NAME, IntegerWeight
from model.nn.progress import record_work_unit
from model.prepared import load_prepared_weights
from model.text.encoder_preparation import prepare_bert
from model.text.encoder_tokenizer import EncoderTokenizer, TokenBatch
from model.text.encoder_transformers import Head

_LAYOUT_VERSION = f"1-{LAYOUT_NAME}"  # increment it when `prepare_bert`'s result changes
_MODEL_TYPES = ("bert", "roberta", "xlm-roberta")


def is_bert_config(config: Mapping[str, Any]) -> bool:
    """Return whether `BertNetwork` can compute the model whose config.json is `config`."""
    if config.get("model_type") not in _MODEL_TYPES:
        return False
    head_size = config.get("hidden_size", 1) // config.get("num_attention_heads", 1)
    return (
        config.get("hidden_act", "gelu") == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and head_size % SIZE_MULTIPLE == 0
        and config.get("intermediate_size", 1) % SIZE_MULTIPLE == 0
    )


class BertNetwork:
    """Computes what transformers does, with fused projections, and no unused layer."""

    def __init__(self, name: str, head: Head, *, exact: bool = False) -> None:
        bits: Literal[8, 16] = 16 if exact else 8
        variant = f"head-{head}-int{bits}"
        prepare = partial(prepare_bert, name, head, bits)
        tensors, config = load_prepared_weights(name, variant, _LAYOUT_VERSION, prepare)
        self._arrays = {key: tensor.numpy() for key, tensor in tensors.items()}
        self.layer_count: int = config["layer_count"]
        self.labels: list[str] = config["labels"]
        self.problem_type: str | None = config["problem_type"]
        self.max_length: int = config["max_length"]
        self.tokenize = EncoderTokenizer(tensors["tokenizer"], self.max_length).tokenize
        self._head_count: int = config["head_count"]
        self._epsilon: float = config["epsilon"]
        self._linear_layers = {
            prefix: IntegerWeight(
                *(tensors[f"{prefix}.{field.name}"] for field in fields(IntegerWeight))
            )
            for prefix in config["linear_layers"]
        }
        self.compute_hidden_states(TokenBatch([[0]]), [1])  # loads the kernels before any request

    def compute_hidden_states(self, batch: TokenBatch, depths: Sequence[int]) -> Tensor:
        offsets = np.cumsum([0, *batch.lengths])
        states = self._embed_tokens(batch)
        outputs = []
        for layer in range(depths[-1]):
            states = self._run_layer(layer, states, offsets)
            if layer + 1 in depths:
                outputs.append(states)
        return torch.from_numpy(np.stack(outputs))

    def compute_logits(self, batch: TokenBatch, depth: int | None = None) -> Tensor:
        depth = depth or self.layer_count
        offsets = np.cumsum([0, *batch.lengths])
        states = self._embed_tokens(batch)
        for layer in range(depth):
            states = self._run_layer(layer, states, offsets, cls_only=layer == depth - 1)
        return self.classify_states(torch.from_numpy(states))

    def classify_states(self, cls_states: Tensor) -> Tensor:
        """Return the head's logits for the first tokens' states, [sequence, hidden]."""
        pooled = np.tanh(self._project("pooler", cls_states.contiguous().numpy()))
        return torch.from_numpy(self._project("classifier", pooled))

    def _embed_tokens(self, batch: TokenBatch) -> Array:
        arrays = self._arrays
        input_ids = list(chain(*batch.input_ids))
        states: Array = arrays["words"][input_ids] * arrays["word_scales"][input_ids]
        if batch.token_type_ids and len(arrays["types"]) > 1:
            states += arrays["types"][list(chain(*batch.token_type_ids))]
        else:
            states += arrays["types"][0]
        # Indexed, not sliced, so that a sequence over `max_length` raises: kernels check no bounds.
        positions = arrays["positions"][list(chain(*map(range, batch.lengths)))]
        return self._add_and_normalize("embedding_norm", states, positions)

    def _run_layer(
        self, layer: int, states: Array, offsets: Array, *, cls_only: bool = False
    ) -> Array:
        """`states` is [token, hidden]. With `cls_only`, return one row per sequence."""
        record_work_unit()
        head_shape = self._head_count, states.shape[1] // self._head_count
        qkv = self._project(f"{layer}.qkv", states).reshape(-1, 3, *head_shape)
        if cls_only:
            states = states[offsets[:-1]]
        context = np.empty_like(states)
        context_offsets = np.arange(len(offsets)) if cls_only else offsets
        attend(context.reshape(-1, *head_shape), qkv, offsets, context_offsets)
        update = self._project(f"{layer}.attention_output", context)
        states = self._add_and_normalize(f"{layer}.attention_norm", update, states)
        intermediate = self._project(f"{layer}.up", states)
        apply_gelu(intermediate)
        update = self._project(f"{layer}.down", intermediate)
        return self._add_and_normalize(f"{layer}.output_norm", update, states)

    def _project(self, prefix: str, inputs: Array) -> Array:
        return self._linear_layers[prefix].forward_array(inputs)

    def _add_and_normalize(self, prefix: str, states: Array, residual: Array) -> Array:
        """Return the LayerNorm `prefix` of `states + residual`, which overwrites `states`."""
        weight, bias = self._arrays[f"{prefix}.weight"], self._arrays[f"{prefix}.bias"]
        add_and_normalize(states, residual, weight, bias, self._epsilon)
        return states
