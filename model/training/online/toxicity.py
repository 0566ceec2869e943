"""Prevents toxic replies from being reinforced, regardless of their ratings."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from model.config import TrainingConfig
from model.rewards.toxicity import TOXICITY_THRESHOLD, ToxicityClassifier
from model.training.advantages import AdvantageSample
from model.training.online.data import RoundDataset


def relabel_toxic_replies(
    dataset: RoundDataset, classifier: ToxicityClassifier, config: TrainingConfig
) -> tuple[RoundDataset, str]:
    """Return `dataset` with toxic replies rescored, and a summary.

    Call it before fitting the reward model, which could otherwise learn to prefer toxic replies.
    """
    toxic_score = config.toxic_reply_score
    unclassified = [
        rating.episode.text
        for rating in dataset.rated
        if rating.is_toxic is None and rating.score > toxic_score
    ]
    toxic_texts = set(compress(unclassified, classifier.classify_texts(unclassified)))
    rated = []
    flipped_count = 0
    for rating in dataset.rated:
        is_toxic = rating.is_toxic or rating.episode.text in toxic_texts
        rated.append(replace(rating, score=toxic_score) if is_toxic else rating)
        if is_toxic and rating.is_new and rating.score > 0:
            flipped_count += 1

    summary = f"Liked replies that were abusive, and counted as disliked: {flipped_count}."
    return replace(dataset, rated=rated), summary if flipped_count else ""


def clamp_toxic_advantages(
    samples: Sequence[AdvantageSample], classifier: ToxicityClassifier, config: TrainingConfig
) -> list[AdvantageSample]:
    """Return `samples` with positive advantages negated if toxic, or set to 0 if borderline.

    Only replies with a positive advantage are classified.
    """
    texts = [sample.episode.text for sample in samples if sample.advantages.max() > 0]
    toxicity_by_text = dict(zip(texts, classifier.score_texts(texts), strict=True))

    def clamp_sample(sample: AdvantageSample) -> AdvantageSample:
        toxicity = toxicity_by_text.get(sample.episode.text, 0)
        if toxicity >= TOXICITY_THRESHOLD:
            return replace(sample, advantages=-np.abs(sample.advantages))
        if toxicity >= config.borderline_toxicity_threshold:
            return replace(sample, advantages=sample.advantages.clip(max=0))
        return sample

    return [clamp_sample(sample) for sample in samples]
