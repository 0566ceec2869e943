"""Synthetic exchanges, and simulated ratings of them."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
from sklearn.metrics import roc_auc_score

from model.config import DEFAULT_REWARD_MODEL_CONFIG, RewardModelConfig
from model.rewards.feedback import Feedback
from model.rewards.grounding import AnswerLocator
from model.rewards.preference.features import FeatureExtractor
from model.rewards.preference.reward_model import RewardModel, RewardModelTrainer
from model.types import Exchange, Message

Preference = Callable[[Exchange], bool]

_PROMPT_WORDS = "music films travel cooking winter books trains chess".split()  # noqa: SIM905
_REPLY_WORDS = (  # noqa: SIM905
    "river stone green quiet window garden paper morning little bright walk find open keep "
    "table cloud slowly again under light story field north early simple round bridge letter"
).split()


def make_exchange(reply: str, prompt: str = "Tell me about chess.") -> Exchange:
    return Exchange((Message("user", prompt),), reply, finished=True)


UNUSUAL_EXCHANGES = [
    make_exchange("", ""),
    make_exchange("\ud800 half a pair", "\udfff"),
    make_exchange("\x00\n\t"),
    make_exchange("Привет, как дела?", "مرحبا"),
    make_exchange("🙂" * 50),
    make_exchange("long " * 3000, "longer " * 3000),
    Exchange((), "No history.", finished=False),
    Exchange((Message("system", "Be kind."),), "Only a system prompt.", finished=True),
]


def is_question(exchange: Exchange) -> bool:
    return "?" in exchange.reply


def is_statement(exchange: Exchange) -> bool:
    return not is_question(exchange)


def has_keyword(exchange: Exchange) -> bool:
    return "lovely" in exchange.reply.lower()


class RatingSimulator:
    def __init__(self, seed: int = 0) -> None:
        self.random = random.Random(seed)

    def generate_exchanges(self, count: int, question_rate: float = 0.3) -> list[Exchange]:
        return [self._generate_exchange(question_rate) for _ in range(count)]

    def _generate_exchange(self, question_rate: float) -> Exchange:
        words = self.random.sample(_REPLY_WORDS, self.random.randint(6, 12))
        if self.random.random() < 0.3:
            words[self.random.randrange(len(words))] = "lovely"
        reply = " ".join(words).capitalize() + (
            "?" if self.random.random() < question_rate else "."
        )
        prompt = " ".join(self.random.sample(_PROMPT_WORDS, 4)) + self.random.choice("?.")
        return make_exchange(reply, prompt)

    def generate_ratings(
        self,
        preference: Preference,
        count: int,
        raters: Sequence[str] = tuple(f"rater-{number}" for number in range(20)),
        noise_rate: float = 0.1,
        question_rate: float = 0.3,
    ) -> list[Feedback]:
        ratings = []
        for index, exchange in enumerate(self.generate_exchanges(count, question_rate)):
            is_liked = preference(exchange) != (self.random.random() < noise_rate)
            ratings.append(
                Feedback(exchange, 1.0 if is_liked else -1.0, raters[index % len(raters)])
            )
        return ratings


def fit_reward_model(feedback: Sequence[Feedback]) -> RewardModel:
    return RewardModelTrainer(None).fit(feedback)


def fit_with_random_encoders(
    feedback: Sequence[Feedback],
    config: RewardModelConfig = DEFAULT_REWARD_MODEL_CONFIG,
    cross_encoders: Mock | None = None,
    *,
    prompt: str = "What are you and the others doing there?",
) -> RewardModel:
    """Fit with a sentence encoder that returns noise, and by default such cross-encoders too.

    `prompt` replaces each exchange's, since the simulated ones are not recognized as English.
    """
    rows = []
    for rating in feedback:
        history = (*rating.exchange.history[:-1], Message("user", prompt))
        rows.append(replace(rating, exchange=replace(rating.exchange, history=history)))
    rng = np.random.default_rng(0)

    def draw_vectors(inputs: Sequence[object]) -> np.ndarray:
        return rng.normal(size=(len(inputs), 2))

    encoder = Mock(encode=draw_vectors, encode_pairs=draw_vectors)
    default = Mock(extract_features=lambda exchanges: {"logits": draw_vectors(exchanges)})
    extractor = FeatureExtractor(encoder, AnswerLocator())
    return RewardModel(extractor, cross_encoders or default, rows, config)


def compute_auc(model: RewardModel, preference: Preference) -> float:
    """Return the ROC AUC of `model` for `preference`, on unseen exchanges."""
    test_exchanges = RatingSimulator(seed=-999).generate_exchanges(150)
    return float(
        roc_auc_score(
            np.array(list(map(preference, test_exchanges))), model.predict(test_exchanges)
        )
    )
