"""Builds a retrieval policy from the operator's dialogues."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from random import Random

import numpy as np

from model.errors import UnusableModelError
from model.policies.retrieval.options import RetrievalOptions
from model.policies.retrieval.policy import RetrievalPolicy
from model.policies.retrieval.renderer import FALLBACK, normalize_reply, truncate_turn
from model.policies.retrieval.reply_projection import fit_reply_projection
from model.policies.retrieval.retriever import ProgressCallback, Retriever, ignore_progress
from model.policies.retrieval.vectorizer import History, TextVectorizer
from model.text.renderer import get_last_turns
from model.types import Dialogue, Floats

_MIN_FOLLOW_UPS = 1000  # replies after a dialogue's first; fewer can't fit the projection
_MAX_PROJECTION_EXCHANGES = 15_000  # their turns fit in the encoder's cache
_EMBEDDING_BATCH_SIZE = 512


def build_retrieval_policy(
    dialogues: Sequence[Dialogue],
    options: RetrievalOptions,
    progress: ProgressCallback = ignore_progress,
    previous: RetrievalPolicy | None = None,
) -> RetrievalPolicy:
    """Return a policy over the replies of `dialogues`, reusing the embeddings of `previous`."""
    follow_up_count = sum(len(dialogue.target_indices[1:]) for dialogue in dialogues)
    options = replace(options, conversational=follow_up_count >= _MIN_FOLLOW_UPS)
    exchanges = list(iter_exchanges(dialogues, options.input_turn_count))
    if not normalize_reply(options.fallback):
        raise UnusableModelError("The fallback reply is empty.")
    if not exchanges:
        raise UnusableModelError("The data holds no reply to a message.")
    replies = list(
        dict.fromkeys([normalize_reply(options.fallback), *(reply for _, reply in exchanges)])
    )
    reply_ids = {reply: reply_id for reply_id, reply in enumerate(replies, FALLBACK)}
    keys: list[tuple[History, int]] = []
    if options.match_target != "replies":
        keys += [(history, reply_ids[reply]) for history, reply in exchanges]
    if options.match_target != "questions":
        keys += [((reply,), reply_ids[reply]) for _, reply in exchanges]
    texts = dict.fromkeys(text for history, reply in exchanges for text in (*history, reply))
    vectorizer = TextVectorizer.fit(options, list(texts))
    projection = _fit_projection(vectorizer, dialogues, progress)
    previous_retriever = previous.network.retriever if previous else None
    retriever = Retriever.build_index(vectorizer, keys, previous_retriever, progress)
    return RetrievalPolicy.from_retriever(replies, replace(retriever, reply_projection=projection))


def iter_exchanges(dialogues: Sequence[Dialogue], turns: int) -> Iterator[tuple[History, str]]:
    """Yield each non-empty reply with the last `turns` truncated turns of its history."""
    for dialogue in dialogues:
        for messages, reply in dialogue.iter_exchanges():
            _, texts = get_last_turns(messages, turns)
            history = tuple(map(truncate_turn, texts))
            if history and normalize_reply(reply):
                yield history, normalize_reply(reply)


def _fit_projection(
    vectorizer: TextVectorizer, dialogues: Sequence[Dialogue], progress: ProgressCallback
) -> Floats | None:
    options = vectorizer.options
    is_applicable = options.representation == "encoder" and options.match_target == "replies"
    if not (is_applicable and options.conversational):
        return None
    shuffled = Random(0).sample(dialogues, len(dialogues))
    exchanges = list(
        islice(iter_exchanges(shuffled, options.input_turn_count), _MAX_PROJECTION_EXCHANGES)
    )
    batches = []
    for start in range(0, len(exchanges), _EMBEDDING_BATCH_SIZE):
        histories, replies = zip(*exchanges[start : start + _EMBEDDING_BATCH_SIZE], strict=True)
        history_vectors, last_turn_vectors = vectorizer.embed_histories(histories, exact=False)
        reply_vectors = vectorizer.embed_texts(replies, exact=False)
        batches.append((history_vectors, last_turn_vectors, reply_vectors))
        progress("Learning what follows what", (start + len(replies)) / len(exchanges))
    return fit_reply_projection(*map(np.concatenate, zip(*batches, strict=True)))
