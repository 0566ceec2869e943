"""The Llama family's forward pass over concatenated sequences, for serving and for training.

Tokens of many sequences and adapters share each matrix product. The residual stream is float32.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from model.kernels.decoder import forward_layer
from model.nn.batch import Batch, to_padded_tensor
from model.nn.compiled_layers import CompiledLayers
from model.nn.kv_cache import KVShape
from model.nn.linear import FrozenLinear, LinearConfig
from model.nn.llama_weights import LlamaArchitecture
from model.nn.lora import LoraAdapter
from model.nn.operations import (
    ArrayOperations,
    ForwardContext,
    FusedAdapter,
    FusedLora,
    Layer,
    Operations,
    Projection,
    TensorOperations,
    TrainingOperations,
)
from model.nn.packing import PackedExamples
from model.nn.paged_attention import PagedAttention
from model.nn.progress import record_layer_output
from model.nn.protocols import TRANSFORMER_TOKENS_PER_PASS
from model.types import TokenizedExample

# In tokens * layers * hidden size. A larger pass uses activation checkpointing, to save gigabytes.
_CHECKPOINTING_THRESHOLD = 24 << 20


class LlamaModel:
    def __init__(
        self,
        architecture: LlamaArchitecture,
        tensors: Mapping[str, Tensor],
        adapter_shapes: dict[str, tuple[int, int]],
        context_length: int,
        linear_config: LinearConfig,
        are_kernels_ready: Callable[[], bool],
    ) -> None:
        """`tensors` is the result of `prepare_llama_tensors`, and may be mapped from a file.

        PyTorch runs the layers until `are_kernels_ready()`.
        """
        self.device = linear_config.device
        self.dtype = linear_config.dtype
        self.context_length = context_length
        self.max_tokens_per_pass = TRANSFORMER_TOKENS_PER_PASS
        if linear_config.is_integer_only:  # float32 activations, and no slower in smaller passes
            self.max_tokens_per_pass //= 2
        self.vocabulary_size = len(tensors["embedding"])
        self.adapter_shapes = adapter_shapes
        self.kv_shape = KVShape(
            architecture.layer_count,
            architecture.kv_head_count,
            architecture.head_size,
            linear_config.kv_dtype,
            self.device,
        )
        self._linear_config = linear_config
        self._are_kernels_ready = are_kernels_ready
        self._embedding_multiplier = architecture.multipliers.embedding
        self._epsilon = architecture.epsilon * architecture.multipliers.epsilon
        self._query_head_count = architecture.query_head_count
        self._embedding = tensors["embedding"]
        linear_layers = _build_linear_layers(tensors, linear_config)
        self._layers = [
            Layer(
                attention_norm=tensors[f"{index}.attention_norm"],
                qk_norm=tensors[f"{index}.qk_norm"],
                mlp_norm=tensors[f"{index}.mlp_norm"],
                **{
                    name: Projection(module_names, linear_layers[f"{index}.{name}"])
                    for name, module_names in architecture.get_projection_names(index).items()
                },
            )
            for index in range(architecture.layer_count)
        ]
        self._final_norm = tensors["final_norm"]
        self._lm_head = Projection((), linear_layers["lm_head"])
        angles = torch.arange(context_length)[:, None] * tensors["rotary_frequencies"]
        cos = angles.cos() * tensors["rotary_scale"]
        sin = angles.sin() * tensors["rotary_scale"]
        self._cos = torch.cat([cos, cos], 1).to(self.device)
        self._sin = torch.cat([-sin, sin], 1).to(self.device)
        self._fused_adapters: WeakKeyDictionary[LoraAdapter, FusedAdapter] = WeakKeyDictionary()

    def compute_reply_logits(
        self, examples: Sequence[TokenizedExample], adapter: LoraAdapter | None
    ) -> Tensor:
        use_kernels = self._linear_config.use_kernels
        packed = PackedExamples(examples, self.kv_shape, use_kernels=use_kernels)
        token_ids = to_padded_tensor(packed.token_ids, self.device, self.dtype)
        positions = to_padded_tensor(packed.positions, self.device, self.dtype)
        logit_indices = to_padded_tensor(packed.logit_indices, self.device, self.dtype)
        logit_count = len(packed.logit_indices)
        if torch.is_grad_enabled():  # slicing the logits would copy their whole gradient
            logit_indices = logit_indices[:logit_count]
            return self.forward(Batch(token_ids, positions, [adapter], packed, logit_indices))
        logits = self.forward(Batch(token_ids, positions, [adapter], packed, logit_indices))
        return logits[:logit_count]

    def forward(self, batch: Batch) -> Tensor:
        """Return the logits at `batch.logit_indices`, [index, vocabulary]."""
        context = ForwardContext(
            batch=batch,
            adapters=self._get_masked_adapters(batch),
            cos=self._cos[batch.positions],
            sin=self._sin[batch.positions],
            rotary_head_count=self._query_head_count + self.kv_shape.head_count,
            epsilon=self._epsilon,
            dtype=self.dtype,
        )
        if not (self._linear_config.use_kernels and self._are_kernels_ready()):
            return self._run_layers(TensorOperations(context), context)
        if torch.is_grad_enabled():
            return self._run_layers(TrainingOperations(context), context)
        return self._run_layers(ArrayOperations(context), context)

    def _run_layers[Values](self, ops: Operations[Values], context: ForwardContext) -> Tensor:
        batch = context.batch
        embeddings = self._embedding[batch.token_ids].float() * self._embedding_multiplier
        hidden = ops.from_tensor(embeddings)
        if isinstance(batch.attention, PagedAttention) and self._can_run_compiled(batch):
            self._compiled_layers.forward(context, batch.attention, embeddings.numpy())
        else:
            run_layer: Callable[..., Values] = forward_layer
            is_large = embeddings.numel() * len(self._layers) > _CHECKPOINTING_THRESHOLD
            if is_large and torch.is_grad_enabled():
                run_layer = partial(checkpoint, forward_layer, use_reentrant=False)
            for index, layer in enumerate(self._layers):
                hidden = run_layer(ops, layer, index, hidden)
                record_layer_output(hidden)
        selected = ops.from_tensor(ops.to_tensor(hidden).index_select(0, batch.logit_indices))
        logits = ops.apply_projection(self._lm_head, ops.rms_norm(selected, self._final_norm))
        return ops.to_tensor(logits)

    def _can_run_compiled(self, batch: Batch) -> bool:
        """Return whether `batch` is the one case that is worth its time of compilation."""
        has_int8_kernels = self._lm_head.base.int8 and self.kv_shape.dtype == torch.float16
        return bool(has_int8_kernels) and not batch.exact and len(batch.adapters) == 1

    @cached_property
    def _compiled_layers(self) -> CompiledLayers:
        return CompiledLayers(self._layers)

    def _get_masked_adapters(self, batch: Batch) -> list[tuple[FusedAdapter, Tensor | None]]:
        """Return each adapter of `batch`, with its token mask if the batch mixes versions."""
        indices = batch.adapter_indices if len(batch.adapters) > 1 else None
        return [
            (self._fuse_adapter(adapter), None if indices is None else indices == index)
            for index, adapter in enumerate(batch.adapters)
            if adapter is not None
        ]

    def _fuse_adapter(self, adapter: LoraAdapter) -> FusedAdapter:
        if adapter in self._fused_adapters:
            return self._fused_adapters[adapter]
        fused = {}
        for layer in self._layers:
            for projection in (layer.qkv_proj, layer.o_proj, layer.gate_up_proj, layer.down_proj):
                factors = (adapter.factors[name] for name in projection.names)
                lora_as, lora_bs = zip(*factors, strict=True)
                fused[projection] = FusedLora(lora_as, lora_bs, self.dtype)
        if not adapter.is_trainable:
            self._fused_adapters[adapter] = fused
        return fused


def _build_linear_layers(
    tensors: Mapping[str, Tensor], config: LinearConfig
) -> dict[str, FrozenLinear]:
    tensors_by_layer: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        layer_name, separator, name = key.partition(":")
        if separator:
            tensors_by_layer[layer_name][name] = tensor
    return {name: FrozenLinear(group, config) for name, group in tensors_by_layer.items()}
