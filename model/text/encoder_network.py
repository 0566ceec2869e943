"""Loads a pretrained text encoder or sequence classifier, for inference on the CPU."""

from collections.abc import Sequence
from typing import Protocol

from tokenizers import Encoding
from torch import Tensor

from model.hub import load_json_file
from model.text.encoder_bert import BertNetwork, is_bert_config
from model.text.encoder_tokenizer import EncoderInput, TokenBatch
from model.text.encoder_transformers import Head, TransformersNetwork

__all__ = ["EncoderNetwork", "TokenBatch", "load_encoder_network"]


class EncoderNetwork(Protocol):
    """Thread-safe."""

    layer_count: int
    max_length: int  # in tokens
    labels: list[str]
    problem_type: str | None  # as in transformers' config

    def tokenize(self, inputs: Sequence[EncoderInput], max_length: int | None) -> list[Encoding]:
        """Return the tokens of each text or pair. With `max_length` None, nothing is truncated."""

    def compute_hidden_states(self, batch: TokenBatch, depths: Sequence[int]) -> Tensor:
        """Return the states after each of `depths` layers, in float32, [depth, token, hidden].

        `depths` ascend from 1. The tokens of all sequences are concatenated.
        """

    def compute_logits(self, batch: TokenBatch, depth: int | None = None) -> Tensor:
        """Return a classifier's output, [sequence, label]. A BERT can exit after `depth` layers."""


def load_encoder_network(name: str, head: Head = "none", *, exact: bool = False) -> EncoderNetwork:
    """Return the network of the hub name or directory `name`. Raises `OSError` or `ValueError`.

    A BERT's weights have 8 bits, or 16 if `exact`. Any other architecture runs in float32 if
    `exact`, and otherwise in the CPU's native dtype.
    """
    is_bert = is_bert_config(load_json_file(name, "config.json"))
    network_class = BertNetwork if is_bert else TransformersNetwork
    return network_class(name, head, exact=exact)
