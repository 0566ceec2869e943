"""Creates an untrained seq2seq policy, with a tokenizer trained on the corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.seq2seq.vocabulary import TokenUnits, train_tokenizer
from model.text.word_vectors import VectorMethod, train_word_vectors
from model.training.offline.corpus import are_plain_sequences
from model.types import Dialogue


@dataclass(frozen=True)
class VocabularyConfig:
    units: TokenUnits = "subwords"
    size: int = 4000
    min_count: int = 2
    vectors: VectorMethod | None = None  # initializes the embeddings; None leaves them random


def initialize_seq2seq_policy(
    dialogues: Sequence[Dialogue],
    architecture: Architecture,
    vocabulary: VocabularyConfig,
    seed: int = 0,
) -> Seq2SeqPolicy:
    """Return a policy with random weights and a vocabulary of `dialogues`.

    For plain sequences it has no encoder, and a fixed length if all of them have the same length.
    """
    torch.manual_seed(seed)
    texts = [
        message.content
        for dialogue in dialogues
        for message in dialogue.messages
        if message.role != "system"
    ]
    tokenizer = train_tokenizer(texts, vocabulary.units, vocabulary.size, vocabulary.min_count)
    if are_plain_sequences(dialogues):
        lengths = {len(encoding) for encoding in tokenizer.encode_batch_fast(texts)}
        fixed_length = min(lengths) if len(lengths) == 1 else None
        architecture = replace(architecture, encoder="none", length=fixed_length)
    policy = Seq2SeqPolicy.initialize(architecture, tokenizer)
    if vocabulary.vectors:
        _initialize_embeddings(policy, texts, vocabulary.vectors)
    return policy


@torch.no_grad()
def _initialize_embeddings(
    policy: Seq2SeqPolicy, texts: Sequence[str], method: VectorMethod
) -> None:
    """Overwrite the embeddings with centered word vectors of `texts`, at the same mean norm."""
    embeddings = policy.network.words.weight  # [vocabulary, embedding]
    sentences = [list(map(str, policy.renderer.encode_reply(text))) for text in texts]
    vectors_by_token = train_word_vectors(sentences, embeddings.shape[1], method)
    vectors = torch.from_numpy(np.stack(list(vectors_by_token.values())))
    vectors = torch.nn.functional.normalize(vectors - vectors.mean(0))
    token_ids = list(map(int, vectors_by_token))
    embeddings[token_ids] = vectors * embeddings.norm(dim=1).mean()
