"""Classifies replies as human or generated. Its logit is the log-odds of human."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import batched
from typing import Self

import numpy as np
import torch
from safetensors.torch import load, save
from scipy.special import expit
from torch import Tensor, nn

from model.config import EncoderType
from model.policies.policy import Policy
from model.policies.seq2seq.encoder import pad_batch
from model.policies.seq2seq.network import Seq2Seq
from model.policies.seq2seq.vocabulary import MAX_TURN_TOKENS, split_turns
from model.rewards.discriminator_encoders import CnnEncoder, HierarchicalEncoder
from model.types import Floats, TokenizedExample

DISCRIMINATOR_FILE = "discriminator.safetensors"

_HISTORY_TURNS = 2
_BATCH_SIZE = 256
_CONFIG_KEY = "shape"
_PRETRAINED_EMBEDDING_STD = 0.5


@dataclass(frozen=True)
class DiscriminatorConfig:
    """The architecture. The field names are stored in `DISCRIMINATOR_FILE`."""

    reader: EncoderType
    vocabulary_size: int
    end_of_turn: int
    width: int = 64


class Discriminator(nn.Module):
    """An embedding (`words`), an encoder (`reader`) and a head (`verdict`): stored key names."""

    def __init__(self, config: DiscriminatorConfig) -> None:
        super().__init__()
        self.config = config
        encoder_class = CnnEncoder if config.reader == "cnn" else HierarchicalEncoder
        self.words = nn.Embedding(config.vocabulary_size, config.width)
        self.reader = encoder_class(config.width)
        self.verdict = nn.Linear(self.reader.output_size, 1)
        nn.init.normal_(self.words.weight, std=0.1)

    @classmethod
    def for_policy(cls, policy: Policy, encoder_type: EncoderType) -> Self:
        """Return an untrained discriminator with the vocabulary and the device of `policy`."""
        network = policy.network
        config = DiscriminatorConfig(
            encoder_type, network.vocabulary_size, policy.renderer.end_of_turn_id
        )
        discriminator = cls(config).to(network.device)
        if isinstance(network, Seq2Seq):
            discriminator._load_frozen_embeddings(network.words.weight)
        return discriminator

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Return the discriminator that `to_bytes` serialized as `data`."""
        tensors = load(data)
        config_json = bytes(tensors.pop(_CONFIG_KEY).tolist())
        discriminator = cls(DiscriminatorConfig(**json.loads(config_json)))
        discriminator.load_state_dict(tensors)
        return discriminator

    @property
    def trainable_parameters(self) -> list[Tensor]:
        return [parameter for parameter in self.parameters() if parameter.requires_grad]

    def to_bytes(self) -> bytes:
        """Return the weights and the config as safetensors."""
        config_json = json.dumps(asdict(self.config)).encode()
        tensors = {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}
        return save(tensors | {_CONFIG_KEY: torch.tensor(list(config_json), dtype=torch.uint8)})

    def extract_features(
        self,
        examples: Sequence[TokenizedExample],
        every_prefix: bool = False,
        embedding_delta: Tensor | None = None,
    ) -> Tensor:
        """Return [examples, features]. With `every_prefix`, each example has tokens + 1 rows.

        `embedding_delta`, [examples, tokens, width], is added to the reply's embeddings, so that
        the caller can take their gradient.
        """
        replies = [[self.config.end_of_turn, *example.token_ids] for example in examples]
        token_ids, mask = pad_batch(replies, self.words.weight.device)
        embeddings = self.words(token_ids)
        if embedding_delta is not None:
            embeddings[:, 1 : 1 + embedding_delta.shape[1]] += embedding_delta
        history_features = self._encode_histories(examples)
        if every_prefix:
            history_features = history_features.repeat_interleave(mask.sum(1), 0)
        reply_features = self.reader.encode(embeddings, mask, every_prefix)
        return self.reader.combine_features(reply_features, history_features)

    def forward(
        self,
        examples: Sequence[TokenizedExample],
        every_prefix: bool = False,
        embedding_delta: Tensor | None = None,
    ) -> Tensor:
        """Return one logit for each row of `extract_features`."""
        features = self.extract_features(examples, every_prefix, embedding_delta)
        logits: Tensor = self.verdict(features)[:, 0]
        return logits

    @torch.no_grad()
    def predict_log_odds(
        self, examples: Sequence[TokenizedExample], every_prefix: bool = False
    ) -> Floats:
        """Return the logits of `forward`, computed in batches and without gradients."""
        batches = batched(examples, _BATCH_SIZE, strict=False)
        return torch.cat([self.forward(batch, every_prefix) for batch in batches]).cpu().numpy()

    def predict_prefix_log_odds(self, examples: Sequence[TokenizedExample]) -> list[Floats]:
        """Return, for each of `examples`, the log-odds of every prefix, [tokens + 1]."""
        ends = np.cumsum([len(example.token_ids) + 1 for example in examples])
        return np.split(self.predict_log_odds(examples, every_prefix=True), ends[:-1])

    def predict_probabilities(self, examples: Sequence[TokenizedExample]) -> Floats:
        """Return the probability that a human wrote each of `examples`."""
        return np.asarray(expit(self.predict_log_odds(examples)))

    @torch.no_grad()
    def _load_frozen_embeddings(self, embeddings: Tensor) -> None:
        """Use the principal components of `embeddings`. Trainable ones memorize the real data."""
        left, singular_values, _ = torch.linalg.svd(
            embeddings - embeddings.mean(0), full_matrices=False
        )
        components = (left * singular_values)[:, : self.config.width]
        self.words.weight.zero_()
        self.words.weight[:, : components.shape[1]] = (
            _PRETRAINED_EMBEDDING_STD * components / components.std()
        )
        self.words.requires_grad_(False)

    def _encode_histories(self, examples: Sequence[TokenizedExample]) -> Tensor:
        """Return [examples, features]. Rollouts share prompts, so each one is encoded once."""
        end_id = self.config.end_of_turn
        prompts = [tuple(example.prompt_ids) for example in examples]
        index_by_prompt = {prompt: index for index, prompt in enumerate(dict.fromkeys(prompts))}
        turns = []
        for prompt in index_by_prompt:
            padded_turns = [[end_id]] * _HISTORY_TURNS + split_turns(prompt, end_id)
            turns += [turn[-MAX_TURN_TOKENS:] for turn in padded_turns[-_HISTORY_TURNS:]]
        token_ids, mask = pad_batch(turns, self.words.weight.device)
        turn_features = self.reader.encode(self.words(token_ids), mask)
        features = self.reader.encode_history(turn_features.unflatten(0, (-1, _HISTORY_TURNS)))
        return features[[index_by_prompt[prompt] for prompt in prompts]]
