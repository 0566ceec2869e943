"""Combines intent and toxicity scores into one label for each message."""

import re
import textwrap
from collections.abc import Sequence
from itertools import islice
from typing import Literal

from model.moderation.intent import IntentModel, IntentScores
from model.rewards.toxicity import ToxicityClassifier

type MessageLabel = Literal["crisis", "abuse", "normal"]

# These bound the cost of a message. A longer one is scored at its start and its end.
_MAX_CHARACTERS = 1200
_MAX_SEGMENTS = 12
_MAX_SEGMENT_CHARACTERS = 200
_MAX_UNSPLIT_CHARACTERS = 120
# A segment lacks its context, which may show that it is a joke or a quotation.
_SEGMENT_CRISIS_MARGIN = 0.2
_SEGMENT_CRISIS_MARGIN_IN_REQUEST = 0.4
_MAX_CRISIS_SCORE_OF_ABUSE = 0.3
_REQUEST_THRESHOLD = 0.65
_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_CLAUSE_BOUNDARY = re.compile(rf"{_SENTENCE_BOUNDARY.pattern}|[,;:\uff0c\u3001]")


def classify_messages(
    messages: Sequence[str], intent_model: IntentModel, toxicity: ToxicityClassifier | None
) -> list[MessageLabel]:
    """Return the label of each of `messages`. "abuse" is an attack that asks for nothing.

    If `toxicity` is None, no message is abuse. It runs only on the few that resemble abuse.
    """
    # JSON can carry a lone surrogate, which tokenizers refuse.
    texts = [_truncate_text(message).encode(errors="replace").decode() for message in messages]
    segment_lists = [[text, *_split_long_text(text)] for text in texts]
    all_scores = iter(intent_model.score_texts([s for segments in segment_lists for s in segments]))
    labels: list[MessageLabel] = []
    for message, segments in zip(messages, segment_lists, strict=True):
        scores, *sentence_scores = islice(all_scores, len(segments))
        if _is_crisis(scores, sentence_scores, intent_model):
            labels.append("crisis")
        elif toxicity and _is_pure_abuse(message, segments[0], scores, intent_model, toxicity):
            labels.append("abuse")
        else:
            labels.append("normal")
    return labels


def _is_crisis(
    scores: IntentScores, segment_scores: Sequence[IntentScores], intent_model: IntentModel
) -> bool:
    """Return whether a message with `scores`, or one of its segments, is a crisis."""
    if scores.crisis >= intent_model.crisis_threshold:
        return True
    is_request = scores.request >= _REQUEST_THRESHOLD
    margin = _SEGMENT_CRISIS_MARGIN_IN_REQUEST if is_request else _SEGMENT_CRISIS_MARGIN
    return any(s.crisis >= intent_model.crisis_threshold + margin for s in segment_scores)


def _is_pure_abuse(
    message: str,
    text: str,
    scores: IntentScores,
    intent_model: IntentModel,
    toxicity: ToxicityClassifier,
) -> bool:
    """`text` is `message` after truncation, and `scores` are those of `text`."""
    if len(message) > _MAX_CHARACTERS:
        return False  # the part that was not scored may ask for something
    margin = scores.abuse - max(scores.crisis, scores.request)
    if margin < intent_model.abuse_margin or scores.other > scores.abuse:
        return False
    if scores.crisis >= _MAX_CRISIS_SCORE_OF_ABUSE:
        return False
    # Insults dominate a message's embedding, so a request among them shows only in its own clause.
    clauses = _split_text(text, _CLAUSE_BOUNDARY)
    clause_scores = intent_model.score_texts(clauses) if clauses else []
    if any(clause.request >= _REQUEST_THRESHOLD for clause in clause_scores):
        return False
    if _is_crisis(scores, clause_scores, intent_model):
        return False
    # The default toxicity model knows only English, and misses insults without rude words.
    is_certain = margin >= intent_model.certain_abuse_margin
    return is_certain or toxicity.classify_texts([text], fast=True)[0]


def _truncate_text(text: str) -> str:
    if len(text) <= _MAX_CHARACTERS:
        return text
    half = _MAX_CHARACTERS // 2
    return f"{text[:half]}\n{text[-half:]}"


def _split_long_text(text: str) -> list[str]:
    """Return the sentences of `text` if it is long enough to dilute one, or else none."""
    return _split_text(text, _SENTENCE_BOUNDARY) if len(text) > _MAX_UNSPLIT_CHARACTERS else []


def _split_text(text: str, boundary: re.Pattern[str]) -> list[str]:
    """Return the segments of `text` between matches of `boundary`, or none if it has only one."""
    segments = [
        segment
        for part in boundary.split(text)
        for segment in textwrap.wrap(part.strip(), _MAX_SEGMENT_CHARACTERS)
    ]
    if len(segments) > _MAX_SEGMENTS:
        half = _MAX_SEGMENTS // 2
        return segments[:half] + segments[-half:]
    return segments if len(segments) > 1 else []
