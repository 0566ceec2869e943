"""The reward model: learns R(history, reply) from ratings, and estimates its own reliability."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from model.config import DEFAULT_REWARD_MODEL_CONFIG, RewardModelConfig
from model.policies.selector.reranker import load_reranker
from model.rewards.feedback import Feedback
from model.rewards.grounding import AnswerLocator
from model.rewards.preference.binary_features import BinaryFeatureVectorizer
from model.rewards.preference.changepoint import compute_weighted_correlation, find_last_changepoint
from model.rewards.preference.cross_encoders import CrossEncoders
from model.rewards.preference.expectation_maximization import RatingData, fit_em
from model.rewards.preference.features import FeatureExtractor, FeatureGroups
from model.rewards.preference.gaussian_process import GaussianProcessRegressor
from model.rewards.preference.raters import (
    HONEST,
    compute_capped_weights,
    compute_log_bayes_factor,
    update_rater_posterior,
)
from model.rewards.preference.relevance_prior import (
    RelevancePrior,
    compute_prior_evidence,
    needs_relevance_prior,
)
from model.rewards.preference.tree_ensemble import compute_rating_log_likelihood
from model.text.encoder import load_optional_encoder
from model.text.words import compute_degeneration_factor, tokenize_words
from model.types import Exchange, Floats

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


class RewardModel:
    """A blend of a tree ensemble and a Gaussian process, weighted by leave-one-out likelihood."""

    loo_predictions: Floats  # [ratings], each made without its own rating
    # [ratings]: capped weight times recency times the rater's trust times the generator's share
    weights: Floats
    rater_trust: dict[str, float]  # each rater's probability of being honest
    loo_correlation: float  # weighted correlation of `loo_predictions` with the scores
    # Of `loo_predictions` against the best constant prediction, or the prior's evidence if greater.
    log_bayes_factor: float

    def __init__(
        self,
        extractor: FeatureExtractor,
        cross_encoders: CrossEncoders | None,
        feedback: Sequence[Feedback],
        config: RewardModelConfig,
    ) -> None:
        """Fit on `feedback`, which is ordered oldest first."""
        self._config = config
        self._extractor = extractor
        self.answer_locator = extractor.answer_locator
        exchanges = [rating.exchange for rating in feedback]
        scores = np.array([rating.score for rating in feedback], dtype=float)
        raters = dict.fromkeys(rating.rater for rating in feedback)
        index_by_rater = {rater: index for index, rater in enumerate(raters)}
        rater_indices = np.array([index_by_rater[rating.rater] for rating in feedback])
        feature_names, dense_features = extractor.extract_features(exchanges)
        self._vectorizer = BinaryFeatureVectorizer(feature_names)
        binary_features = self._vectorizer.transform(feature_names)

        base_weights = np.array([rating.weight for rating in feedback])
        capped_weights = compute_capped_weights(rater_indices, base_weights)
        ratings = RatingData(
            self._vectorizer, binary_features, scores, rater_indices, capped_weights
        )
        weights = capped_weights * _compute_recency(capped_weights, config.half_life_ratings)
        weights[: find_last_changepoint(ratings, config)] = 0

        em_result = fit_em(replace(ratings, weights=weights), config)
        reliability = em_result.rater_posterior.reliability
        self._trees = em_result.ensemble
        self._prior = None
        needs_prior = needs_relevance_prior(
            exchanges, scores, weights, em_result, config.relevance_prior
        )
        if needs_prior and cross_encoders and cross_encoders.load_networks():
            self._prior = RelevancePrior(cross_encoders, exchanges, dense_features)
        features = self._merge_features(exchanges, binary_features, dense_features)
        self._gaussian_process = GaussianProcessRegressor(
            features, scores, weights, reliability, config.gaussian_process
        )

        tree_predictions = em_result.loo_predictions
        gp_predictions = self._gaussian_process.loo_predictions
        tree_weights = np.linspace(0, 1, config.blend_grid_size)
        blends = gp_predictions + np.outer(tree_weights, tree_predictions - gp_predictions)
        log_likelihoods = compute_rating_log_likelihood(scores, reliability * blends) @ weights
        if self._prior:  # the trees found no rule, and few ratings can't show that they add noise
            log_likelihoods -= config.relevance_prior.tree_penalty * tree_weights
        self._tree_weight = float(softmax(log_likelihoods) @ tree_weights)
        predictions = self._blend_predictions(tree_predictions, gp_predictions)

        observations = rater_indices, scores, weights, predictions
        self.log_bayes_factor = compute_log_bayes_factor(*observations, config.raters)
        if self._prior:
            evidence = compute_prior_evidence(
                features["prior"][:, 0], scores, weights, rater_indices
            )
            self.log_bayes_factor = max(self.log_bayes_factor, evidence)
        class_prior = em_result.rater_posterior.class_prior
        posterior = update_rater_posterior(class_prior, *observations, config.raters)
        trusted_weights = weights * posterior.rating_probs[:, HONEST]
        # The fit omits this factor: it depends on the score, so it would be false evidence.
        self.weights = trusted_weights * list(map(self._compute_generator_share, feedback))
        self.rater_trust = dict(zip(raters, posterior.rater_probs[:, HONEST].tolist(), strict=True))

        word_counts = [len(tokenize_words(exchange.reply)) for exchange in exchanges]
        short_word_count = np.quantile(word_counts, 0.05)
        self._min_word_count = float(np.clip(short_word_count, 1, config.unpenalized_word_count))
        self._degenerate_score = _compute_low_score(predictions) if self._prior else -1.0
        self._expected_scores = self._penalize_degeneration(exchanges, predictions)
        self.loo_correlation = compute_weighted_correlation(
            self._expected_scores, scores, trusted_weights
        )
        self._grounding_factors = list(map(self._compute_served_factor, feedback))
        self.loo_predictions = _scale_scores(self._expected_scores, self._grounding_factors)

    @property
    def is_reliable(self) -> bool:
        """Whether the evidence suffices to train on the model's predictions."""
        return self.log_bayes_factor > self._config.reliability_threshold

    def predict(self, exchanges: Sequence[Exchange]) -> Floats:
        """Return an honest rater's expected score of each of `exchanges`, less any penalty."""
        if not exchanges:
            return np.zeros(0)
        feature_names, dense_features = self._extractor.extract_features(exchanges)
        binary_features = self._vectorizer.transform(feature_names)
        features = self._merge_features(exchanges, binary_features, dense_features)
        tree_predictions = self._trees.predict(binary_features)
        gp_predictions = self._gaussian_process.predict(features)
        predictions = self._blend_predictions(tree_predictions, gp_predictions)
        return self._apply_penalties(exchanges, predictions)

    def predict_with_trees(self, exchanges: Sequence[Exchange]) -> Floats:
        """Return the trees' part of `predict`. It needs no encoder, so it can score prefixes."""
        features = self._vectorizer.transform(list(map(self._extractor.extract_names, exchanges)))
        return self._apply_penalties(exchanges, self._trees.predict(features))

    def compute_rewards(self, scores: Sequence[float]) -> Floats:
        """Return the generator's reward for each fitted rating, given their `scores`.

        A reliable model shrinks a score toward a confident prediction. A reply that invents or
        pastes is penalized in any case, since a rater who finds the answer in it will like it.
        """
        rewards = np.array(scores, dtype=float)
        if self.is_reliable:
            uncertainty = 1 - np.square(self._expected_scores / self._config.max_expected_score)
            label_weights = np.clip(uncertainty, self._config.min_label_weight, 1)
            rewards = self._expected_scores + label_weights * (rewards - self._expected_scores)
        return _scale_scores(rewards, self._grounding_factors)

    def penalize_scores(self, feedback: Sequence[Feedback]) -> Floats:
        """Return the scores of held-out `feedback`, with the penalties of `compute_rewards`."""
        scores = np.array([rating.score for rating in feedback])
        return _scale_scores(scores, list(map(self._compute_served_factor, feedback)))

    def _compute_served_factor(self, rating: Feedback) -> float:
        if rating.is_replacement:
            return 0.0
        scores = self.answer_locator.score_exchange(rating.exchange)
        return scores.served_reward_factor if scores else 1.0

    def _compute_generator_share(self, rating: Feedback) -> float:
        """Return the probability that the passage was right, and so not the selector's fault."""
        scores = self.answer_locator.score_exchange(rating.exchange)
        if scores is None:
            return 1.0
        return scores.compute_passage_posterior(rating.score, rating.passage_confidence)

    def _merge_features(
        self, exchanges: Sequence[Exchange], binary_features: csr_array, groups: FeatureGroups
    ) -> FeatureGroups:
        if self._prior:
            groups = self._prior.add_features(exchanges, groups)
        scaled_features = binary_features * np.sqrt(self._vectorizer.prior)
        return groups | {"binary": scaled_features.astype(np.float32).toarray()}

    def _blend_predictions(self, tree_predictions: Floats, gp_predictions: Floats) -> Floats:
        return gp_predictions + self._tree_weight * (tree_predictions - gp_predictions)

    def _penalize_degeneration(self, exchanges: Sequence[Exchange], predictions: Floats) -> Floats:
        """Return `predictions`, lowered for empty, repetitive or copied replies."""
        factors = [
            compute_degeneration_factor(exchange, self._min_word_count) for exchange in exchanges
        ]
        floors = np.minimum(predictions, self._degenerate_score)
        return np.asarray(floors + (predictions - floors) * factors)

    def _apply_penalties(self, exchanges: Sequence[Exchange], predictions: Floats) -> Floats:
        predictions = self._penalize_degeneration(exchanges, predictions)
        all_scores = map(self.answer_locator.score_exchange, exchanges)
        factors = [scores.reward_factor if scores else 1.0 for scores in all_scores]
        return _scale_scores(predictions, factors)


class RewardModelTrainer:
    """Fits reward models, and keeps the encoder and the feature cache between fits."""

    def __init__(self, encoder_name: str | None = DEFAULT_ENCODER) -> None:
        encoder = load_optional_encoder(encoder_name or "none")
        # Another encoder is chosen for another language, or for a machine that can't download.
        is_default = encoder is not None and encoder_name == DEFAULT_ENCODER
        self._cross_encoders = CrossEncoders() if is_default else None
        self._get_reranker = cache(load_reranker if is_default else lambda: None)
        self._extractor = FeatureExtractor(encoder, AnswerLocator(self._get_reranker))

    def fit(
        self, feedback: Sequence[Feedback], config: RewardModelConfig = DEFAULT_REWARD_MODEL_CONFIG
    ) -> RewardModel:
        """Return a model that is fitted from scratch on `feedback`, ordered oldest first."""
        if not feedback:
            raise ValueError("feedback is empty: a reward model needs at least one rating")
        return RewardModel(self._extractor, self._cross_encoders, feedback, config)

    def unload_models(self) -> None:
        """Release the cross-encoders and the reranker. Their outputs stay cached."""
        self._get_reranker.cache_clear()
        if self._cross_encoders:
            self._cross_encoders.unload_networks()


def _compute_low_score(predictions: Floats) -> float:
    """Return the median of the lower part of `predictions`: a degenerate reply's score.

    Without a rule, predictions are close to their mean, and raters put few such replies near -1.
    Policy gradient clips rewards at a higher quantile, so they still get its lowest reward.
    """
    midpoint = np.quantile(predictions, [0.02, 0.98]).mean()
    return float(np.median(predictions[predictions <= midpoint]))


def _scale_scores(scores: Floats, factors: Floats | Sequence[float]) -> Floats:
    """Return `scores`, with their distance from -1 multiplied by `factors`."""
    return np.asarray((1 + scores) * factors - 1)


def _compute_recency(weights: Floats, half_life: float) -> Floats:
    """Return each rating's decay. Age sums capped `weights`, so a flood ages no other ratings."""
    ages = weights.sum() - weights.cumsum()
    return np.asarray(0.5 ** (ages.clip(0) / half_life))
