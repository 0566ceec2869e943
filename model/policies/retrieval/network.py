"""Retrieval as a language model: a softmax over a shortlist of whole replies, then END.

The shortlist does not depend on the adapter. Ratings therefore rerank the replies that are similar
to a message, and can never select a dissimilar one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from model.nn.lora import LoraAdapter
from model.nn.protocols import MASKED_LOGIT, CacheBudget, Chunk
from model.policies.retrieval import features
from model.policies.retrieval.renderer import END, FALLBACK, PROMPT_END, decode_turns
from model.policies.retrieval.retriever import Retriever
from model.policies.retrieval.vectorizer import History, TextVectorizer
from model.text.ngrams import compute_ngram_overlap
from model.text.words import MAX_COPY_RATE, tokenize_words
from model.types import TokenizedExample

SHORTLIST_SIZE = 64

_LOGIT_SCALE = 30
_ADAPTER_LAYER = "ranking"
_SHORTLIST_CACHE_SIZE = 1024  # a round scores each prompt several times


@dataclass(frozen=True)
class _Shortlist:
    vectorizer: TextVectorizer
    message: str
    ids: Tensor
    texts: list[str]
    base_logits: Tensor

    def compute_logits(self, adapter: LoraAdapter | None) -> Tensor:
        if adapter is None:
            return self.base_logits
        lora_a, lora_b = adapter.factors[_ADAPTER_LAYER]
        message, (columns, offsets, values) = self._features
        replies = embedding_bag(columns, lora_b, offsets, mode="sum", per_sample_weights=values)
        return self.base_logits + replies @ (lora_a @ message)

    @cached_property
    @torch.inference_mode(False)  # tensors cached while serving may be used in training
    def _features(self) -> tuple[Tensor, list[Tensor]]:
        uses_encoder = self.vectorizer.options.representation == "encoder"
        embedding = self.vectorizer.embed_texts([self.message])[0] if uses_encoder else None
        replies = features.extract_reply_features(self.texts)
        csr_arrays = (replies.indices, replies.indptr[:-1], replies.data)
        message = features.extract_message_features(self.message, embedding)
        return torch.from_numpy(message), list(map(torch.from_numpy, csr_arrays))


class RetrievalModel:
    device = torch.device("cpu")  # a search takes less time than the transfers to a GPU
    max_tokens_per_pass = 4096

    def __init__(self, retriever: Retriever, texts: Sequence[str]) -> None:
        """The items of `retriever` are token ids, which index `texts`."""
        self.retriever = retriever
        self.vocabulary_size = max(len(texts), PROMPT_END + 1)  # prompt ids must be in it too
        self.adapter_shapes = {_ADAPTER_LAYER: (features.REPLY_SIZE, features.MESSAGE_SIZE)}
        self._texts = texts
        self._get_shortlist = lru_cache(_SHORTLIST_CACHE_SIZE)(self._build_shortlist)

    def compute_reply_logits(
        self, examples: Sequence[TokenizedExample], adapter: LoraAdapter | None
    ) -> Tensor:
        positions = [
            (example.prompt_ids, position)
            for example in examples
            for position in range(len(example.token_ids))
        ]
        return self.compute_logits(
            [(None if position else prompt, adapter) for prompt, position in positions]
        )

    def compute_logits(
        self, requests: Sequence[tuple[Sequence[int] | None, LoraAdapter | None]]
    ) -> Tensor:
        """Return (requests, vocabulary) logits. A prompt of None follows a reply, and gets END."""
        rows = []
        columns = []
        values = []
        for row, (prompt_ids, adapter) in enumerate(requests):
            shortlist = self._get_shortlist(decode_turns(prompt_ids)) if prompt_ids else None
            columns.append(shortlist.ids if shortlist else torch.tensor([END]))
            values.append(shortlist.compute_logits(adapter) if shortlist else torch.zeros(1))
            rows.append(torch.full_like(columns[-1], row))
        logits = torch.full((len(requests), self.vocabulary_size), MASKED_LOGIT)
        return logits.index_put_((torch.cat(rows), torch.cat(columns)), torch.cat(values))

    def create_runner(self, budget: CacheBudget) -> _RetrievalModelRunner:
        return _RetrievalModelRunner(self)

    @torch.inference_mode(False)
    def _build_shortlist(self, history: History) -> _Shortlist:
        vectorizer = self.retriever.vectorizer
        scores = self.retriever.find_nearest(history, SHORTLIST_SIZE)
        if vectorizer.options.conversational:  # a history's nearest neighbors are its own turns
            copied = find_copied_replies([self._texts[reply_id] for reply_id in scores], history)
            scores = dict(
                entry for entry, is_copy in zip(scores.items(), copied, strict=True) if not is_copy
            )
        scores.setdefault(FALLBACK, vectorizer.options.min_similarity)
        texts = [self._texts[reply_id] for reply_id in scores]
        logits = _LOGIT_SCALE * torch.tensor(list(scores.values()))
        return _Shortlist(vectorizer, history[-1], torch.tensor(list(scores)), texts, logits)


def find_copied_replies(replies: Sequence[str], history: History) -> list[bool]:
    history_words = [word for turn in history for word in tokenize_words(turn)]
    return [
        compute_ngram_overlap(tokenize_words(reply), history_words, 2) >= MAX_COPY_RATE
        for reply in replies
    ]


class _RetrievalModelRunner:
    def __init__(self, network: RetrievalModel) -> None:
        self._network = network
        self._sequences: dict[int, tuple[list[int], LoraAdapter | None]] = {}

    def add_sequence(
        self,
        sequence_id: int,
        adapter: LoraAdapter | None,
        prefix_ids: Sequence[int],
        max_length: int,
    ) -> int:
        self._sequences[sequence_id] = (list(prefix_ids), adapter)
        return len(prefix_ids)  # nothing is computed until the prompt is complete

    def step(self, chunks: Sequence[Chunk]) -> Tensor:
        requests = []
        for chunk in chunks:
            token_ids, adapter = self._sequences[chunk.sequence_id]
            token_ids += chunk.token_ids
            # A reply's id can equal PROMPT_END, so only the first occurrence ends the prompt.
            is_complete = token_ids[-1] == PROMPT_END and token_ids.count(PROMPT_END) == 1
            requests.append((token_ids if is_complete else None, adapter))
        return self._network.compute_logits(requests)

    def remove_sequence(self, sequence_id: int) -> None:
        del self._sequences[sequence_id]

    def reset(self) -> None:
        self._sequences.clear()
