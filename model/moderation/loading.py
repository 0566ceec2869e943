"""This process's intent models."""

from functools import cache

from model.moderation.features import ENCODER_NAME
from model.moderation.intent import EmbeddingIntentModel, IntentModel, NgramIntentModel
from model.retry import RetryingLoader

embedding_model_loader = RetryingLoader(
    ENCODER_NAME, EmbeddingIntentModel, "the crisis check finds only plain wordings"
)
_load_ngram_model = cache(NgramIntentModel)


def get_intent_model(*, use_encoder: bool, blocking: bool = True) -> IntentModel:
    """Return the embedding model if `use_encoder` and it has loaded, or else the n-gram model."""
    model = embedding_model_loader.get_model(blocking=blocking) if use_encoder else None
    return model or _load_ngram_model()
