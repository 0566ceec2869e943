"""Fits a reward model on the stored ratings, outside a round."""

from app.serving.loader import LoadedVersion
from app.settings import Settings
from app.store.database import Database
from app.training.dataset import load_round_dataset
from model.rewards.preference.reward_model import RewardModel, RewardModelTrainer


def fit_reliable_reward_model(
    settings: Settings, database: Database, version: LoadedVersion
) -> RewardModel | None:
    """Fit on the ratings that a round on `version` would load. Return None if it is unreliable."""
    with database.read() as session:
        inputs = load_round_dataset(session, settings, version.policy, version.number, ())
    feedback = [rating.feedback for rating in inputs.dataset.rated]
    if not feedback:
        return None
    reward_model = RewardModelTrainer(settings.reward_encoder).fit(feedback)
    return reward_model if reward_model.is_reliable else None
