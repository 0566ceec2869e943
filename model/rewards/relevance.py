"""Relevance: whether a reply can be matched to its own prompt among others. It needs no rating."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.special import expit

from model.text.words import compute_degeneration_factor, is_latin
from model.types import Exchange, Floats, Message
lazy from model.policies.episodes import GenerationRequest
lazy from model.text.encoder import SentenceEncoder

_CANDIDATE_COUNT = 20  # prompts among which a reply is matched, including its own
_MAX_DISTRACTORS = 128
_QUERY_MESSAGE_COUNT = 2  # of the user's latest, since "yes" or "why?" alone has no topic
_MAX_MESSAGE_LENGTH = 300  # characters
# In standard deviations of a reply's similarities, which makes scores independent of the encoder.
_COMPARISON_TEMPERATURE = 0.25


def can_score_relevance(request: GenerationRequest) -> bool:
    """Return whether similarity to the prompt shows that a reply to `request` is relevant.

    A passage's answer, such as a date, need not resemble its question. The default encoder and the
    penalty for copying work only on Latin script.
    """
    messages = _list_query_messages(request.history)
    texts = [message.content for message in messages if any(map(str.isalpha, message.content))]
    return not request.has_passages and bool(texts) and all(map(is_latin, texts))


class RelevanceScorer:
    """The score saturates at 1, so that a relevant reply gains nothing by echoing its prompt."""

    def __init__(self, encoder: SentenceEncoder, histories: Iterable[Sequence[Message]]) -> None:
        """The first distinct `histories`, of which there must be several, are the distractors."""
        self._encoder = encoder
        self._distractors = list(dict.fromkeys(map(_build_query, histories)))[:_MAX_DISTRACTORS]

    def predict(self, exchanges: Sequence[Exchange]) -> Floats:
        """Return the probability that each reply is nearest to its own prompt, [exchanges]."""
        queries = self._encoder.encode([_build_query(exchange.history) for exchange in exchanges])
        replies = self._encoder.encode([exchange.reply for exchange in exchanges])
        distractors = self._encoder.encode(self._distractors)
        similarities = replies @ distractors.T
        temperatures = _COMPARISON_TEMPERATURE * similarities.std(1, keepdims=True) + 1e-6
        win_probs = expit((np.vecdot(replies, queries)[:, None] - similarities) / temperatures)
        # Only a prompt's exact wording could tell it from its paraphrases, so they are masked.
        distances = 1 - queries @ distractors.T
        is_other_topic = distances >= distances.mean(1, keepdims=True) / 2 - 1e-4
        match_probs = win_probs.mean(1, where=is_other_topic) ** (_CANDIDATE_COUNT - 1)
        return np.asarray(match_probs * list(map(_compute_originality, exchanges)))


def _list_query_messages(history: Sequence[Message]) -> list[Message]:
    """Newest first, since the encoder truncates the end."""
    user_messages = [message for message in reversed(history) if message.role == "user"]
    return user_messages[:_QUERY_MESSAGE_COUNT]


def _build_query(history: Sequence[Message]) -> str:
    messages = _list_query_messages(history)
    return " ".join(_remove_middle(message.content) for message in messages)


def _remove_middle(text: str) -> str:
    """The question in a long message comes before or after the pasted text."""
    if len(text) <= _MAX_MESSAGE_LENGTH:
        return text
    return f"{text[: _MAX_MESSAGE_LENGTH // 2]} {text[-_MAX_MESSAGE_LENGTH // 2 :]}"


def _compute_originality(exchange: Exchange) -> float:
    """Return 1, down to 0 for a reply that is empty, loops or copies an earlier message."""
    if exchange.reply in exchange.earlier_replies:
        return 0.0
    factors = (
        compute_degeneration_factor(Exchange((message,), exchange.reply, exchange.finished), 1)
        for message in _list_query_messages(exchange.history)
    )
    return min(factors, default=0.0)
