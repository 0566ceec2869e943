"""The dialogue rewards of Li et al. 2016, and tests for a stalled conversation.

The paper's information flow compares encoder states with the speaker's last turn. This one compares
words with every earlier turn, and penalizes a dull or repetitive reply. The paper's coherence
favors generic replies, so here the backward term is pointwise mutual information, and both terms
are capped.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import hypot, log

import numpy as np

from model.text.ngrams import compute_repetition_rate
from model.text.words import tokenize_words
from model.types import Exchange, Floats, Message

# Maps exchanges to the mean token log-prob of each reply given its history, [exchanges].
LikelihoodFunction = Callable[[Sequence[Exchange]], Floats]

DULL_REPLIES = (
    "I don't know.",
    "I'm not sure.",
    "I have no idea.",
    "I don't think so.",
    "I agree.",
    "Me too.",
    "That's true.",
    "Yes, I do.",
)
TERM_WEIGHTS = np.array([0.25, 0.25, 0.5])
TERM_NAMES = ("ease of answering", "information flow", "coherence")

_MIN_SIMILARITY = 0.2  # bounds the reward, -log(similarity), of a reply that shares no word
_MAX_FORWARD_LOGPROB = -2.0  # nats per token
_MAX_MUTUAL_INFORMATION = 0.4  # nats per token
_STALL_REWARD = -2.0
_MAX_BIGRAM_REPETITION = 0.15
_REPETITION_OVERLAP_THRESHOLD = 0.8
_MAX_EXTRA_WORDS = 2  # beside a dull phrase, in a reply that still counts as dull


@dataclass(frozen=True)
class DialogueRewards:
    """Computes the reward terms from a forward and a backward model."""

    forward: LikelihoodFunction
    backward: LikelihoodFunction  # of a message, given its reply
    dull_replies: Sequence[str] = DULL_REPLIES

    def compute_terms(self, exchanges: Sequence[Exchange]) -> Floats:
        """Return the terms in the order of `TERM_NAMES`, [exchanges, 3]."""
        dull_exchanges = [
            _make_exchange(exchange.reply, dull_reply)
            for exchange in exchanges
            for dull_reply in self.dull_replies
        ]
        ease_of_answering = -self.forward(dull_exchanges).reshape(len(exchanges), -1).mean(1)

        inverted = [_make_exchange(exchange.reply, exchange.prompt) for exchange in exchanges]
        unconditioned = [_make_exchange(".", exchange.prompt) for exchange in exchanges]
        mutual_information = self.backward(inverted) - self.backward(unconditioned)
        fluency = np.minimum(self.forward(exchanges), _MAX_FORWARD_LOGPROB)
        coherence = fluency + np.minimum(mutual_information, _MAX_MUTUAL_INFORMATION)

        flow = [compute_information_flow(exchange, self.dull_replies) for exchange in exchanges]
        return np.stack([ease_of_answering, flow, coherence], 1)


def compute_information_flow(
    exchange: Exchange, dull_replies: Sequence[str] = DULL_REPLIES
) -> float:
    """Return -log of the reply's highest cosine similarity with a message, or `_STALL_REWARD`."""
    words = tokenize_words(exchange.reply)
    texts = [message.content for message in exchange.history]
    if (
        not exchange.finished
        or compute_repetition_rate(words, 2) > _MAX_BIGRAM_REPETITION
        or is_dull(exchange.reply, dull_replies)
        or any(is_repetition(exchange.reply, text) for text in texts)
    ):
        return _STALL_REWARD
    reply_counts = Counter(words)

    def compute_similarity(text: str) -> float:
        counts = Counter(tokenize_words(text))
        dot_product = sum(count * counts[word] for word, count in reply_counts.items())
        return dot_product / (hypot(*reply_counts.values()) * hypot(*counts.values()) or 1)

    return -log(max(_MIN_SIMILARITY, *map(compute_similarity, texts)))


def is_dull(text: str, dull_replies: Sequence[str] = DULL_REPLIES) -> bool:
    """Return whether `text` has no words, or is one of `dull_replies` with few other words."""
    words = tokenize_words(text)
    return not words or any(
        f" {' '.join(phrase)} " in f" {' '.join(words)} "
        and len(words) <= len(phrase) + _MAX_EXTRA_WORDS
        for phrase in map(tokenize_words, dull_replies)
    )


def is_repetition(text: str, earlier_text: str) -> bool:
    """Return whether most distinct words of `text` occur in `earlier_text`."""
    words = set(tokenize_words(text))
    shared_words = words.intersection(tokenize_words(earlier_text))
    return len(shared_words) >= _REPETITION_OVERLAP_THRESHOLD * len(words)


def count_turns_before_stall(
    turns: Sequence[str], dull_replies: Sequence[str] = DULL_REPLIES, memory: int = 2
) -> int:
    """Return how many replies precede one that is dull or repeats one of `memory` prior turns."""
    for index, text in enumerate(turns[1:], 1):
        recent_turns = turns[:index][-memory:]
        if is_dull(text, dull_replies) or any(is_repetition(text, turn) for turn in recent_turns):
            return index - 1
    return len(turns) - 1


def _make_exchange(message: str, reply: str) -> Exchange:
    return Exchange((Message("user", message),), reply, finished=True)
