"""Two pretrained cross-encoders that read a reply with its prompt or its passage."""

import logging
from collections.abc import Sequence
from functools import cache, partial
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from cachetools import LRUCache

from model.hub import summarize_error
from model.policies.transformer.rag_prompt import get_passage
from model.rewards.preference.features import FeatureGroups
from model.text.encoder_bert import BertNetwork
from model.text.encoder_tokenizer import TokenBatch
from model.text.encoder_transformers import Head
from model.types import Exchange, Floats

log = logging.getLogger(__name__)

NEXT_SENTENCE_MODEL = "google-bert/bert-base-uncased"
ENTAILMENT_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"

_CACHE_SIZE = 8192  # pairs of each model, of 3 KB each
_BATCH_SIZE = 16
_MAX_TOKENS = 48  # of a pair. The start of a reply shows whether it follows from the prompt.
_MAX_GROUNDED_TOKENS = 128  # of a passage with its reply
_MAX_CHARACTERS_PER_TOKEN = 8  # texts are cut first, to bound the tokenizer's time
# The last layers keep little besides the label, so the states are from before them.
_SKIPPED_LAYER_COUNT = 2


class _Pair(NamedTuple):
    premise: str
    reply: str
    max_tokens: int


class _PairOutputs(NamedTuple):
    logits: Floats  # [labels]
    cls_state: Floats  # [hidden]
    reply_state: Floats  # [hidden], the mean over the reply's tokens


class CrossEncoders:
    """Extracts feature groups behind a cache. Call `load_networks` first."""

    def __init__(
        self, next_sentence_name: str = NEXT_SENTENCE_MODEL, entailment_name: str = ENTAILMENT_MODEL
    ) -> None:
        self._next_sentence = _PairEncoder(next_sentence_name, "next_sentence")
        self._entailment = _PairEncoder(entailment_name, "classifier")

    def load_networks(self) -> bool:
        """Download and load both networks if necessary, and return whether that succeeded."""
        try:
            self._next_sentence.get_network()
            self._entailment.get_network()
        except (OSError, ValueError) as error:
            log.warning("Can't load the reward model's cross-encoders: %s.", summarize_error(error))
            return False
        return True

    def unload_networks(self) -> None:
        self._next_sentence.get_network.cache_clear()
        self._entailment.get_network.cache_clear()

    def extract_features(self, exchanges: Sequence[Exchange]) -> FeatureGroups:
        """Return the states by group, and "logits": is next and contradiction, [exchanges, 2]."""
        turns = [_build_pair(row.prompt, row.reply, _MAX_TOKENS) for row in exchanges]
        claims = [
            _build_pair(passage, row.reply, _MAX_GROUNDED_TOKENS)
            if (passage := get_passage(row.history))
            else turn
            for row, turn in zip(exchanges, turns, strict=True)
        ]
        next_sentence = self._next_sentence.encode_pairs(turns)
        entailment = self._entailment.encode_pairs(claims)
        is_next, is_random = next_sentence.logits.T
        labels = self._entailment.get_network().labels
        contradiction = entailment.logits[:, labels.index("contradiction")]
        return {
            "logits": np.column_stack([is_next - is_random, contradiction]),
            "transition": next_sentence.cls_state,
            "continuation": next_sentence.reply_state,
            "entailment": entailment.reply_state,
        }


class _PairEncoder:
    def __init__(self, name: str, head: Head) -> None:
        self.get_network = cache(partial(BertNetwork, name, head))
        self._cache: LRUCache[_Pair, _PairOutputs] = LRUCache(_CACHE_SIZE)

    def encode_pairs(self, pairs: Sequence[_Pair]) -> _PairOutputs:
        """Return the outputs with a leading dimension of `pairs`."""
        rows = {pair: self._cache[pair] for pair in pairs if pair in self._cache}
        missing = [pair for pair in dict.fromkeys(pairs) if pair not in rows]
        for batch in batched(missing, _BATCH_SIZE, strict=False):
            rows.update(zip(batch, self._run_network(batch), strict=True))
        self._cache.update(rows)
        columns = zip(*(rows[pair] for pair in pairs), strict=True)
        return _PairOutputs(*(np.array(column, dtype=np.float32) for column in columns))

    def _run_network(self, pairs: Sequence[_Pair]) -> list[_PairOutputs]:
        network = self.get_network()
        encodings = [
            network.tokenize([(pair.premise, pair.reply)], pair.max_tokens)[0] for pair in pairs
        ]
        batch = TokenBatch.from_encodings(encodings)
        depths = [network.layer_count - _SKIPPED_LAYER_COUNT, network.layer_count]
        sequences = network.compute_hidden_states(batch, depths).split(batch.lengths, dim=1)
        logits = network.classify_states(torch.stack([final[0] for _, final in sequences]))
        rows = []
        for encoding, (states, _), row_logits in zip(encodings, sequences, logits, strict=True):
            reply_states = states[[sequence_id != 0 for sequence_id in encoding.sequence_ids]]
            outputs = row_logits, states[0], reply_states.mean(0)
            rows.append(_PairOutputs(*(output.half().numpy() for output in outputs)))
        return rows


def _build_pair(premise: str, reply: str, max_tokens: int) -> _Pair:
    max_length = _MAX_CHARACTERS_PER_TOKEN * max_tokens
    return _Pair(premise[:max_length], reply[:max_length], max_tokens)
