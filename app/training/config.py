"""Builds the model-side configuration from the settings, for rounds and for every other gate."""

from app.settings import Settings
from app.store.database import Database
from app.training.gate_cases import load_gate_cases
from model.policies.episodes import get_training_temperature
from model.rewards.toxicity import load_toxicity_classifier
from model.text.encoder import load_optional_encoder
from model.training.online.config import RoundConfig
from model.types import SamplingParams


def load_round_config(
    settings: Settings, database: Database, *, use_relevance: bool = True
) -> RoundConfig:
    """Return a config with a new seed, the current gate cases and the pretrained scorers."""
    temperature = get_training_temperature(settings.temperature)
    return RoundConfig(
        sampling=SamplingParams(settings.max_reply_tokens, temperature),
        baseline=settings.baseline,
        max_kl=settings.max_drift,
        cases=load_gate_cases(settings, database),
        toxicity_classifier=load_toxicity_classifier(settings.abuse_model),
        relevance_encoder=load_optional_encoder(settings.reward_encoder) if use_relevance else None,
    )
