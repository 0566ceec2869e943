"""The hyperparameters of a round. KL values are in nats per reply, and scores run from -1 to 1."""

from dataclasses import dataclass
from typing import Literal

BaselineName = Literal["mean", "learned", "leave_one_out"]
EncoderType = Literal["cnn", "hierarchical"]


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """Hyperparameters of `WhitenedLoraOptimizer`."""

    learning_rate: float = 2.3e-3  # RMS size of an update, before momentum
    momentum: float = 0.5
    damping: float = 0.6  # added to the gradient covariance, relative to its mean eigenvalue
    window_size: int = 8  # gradients in the covariance, including the current one
    saved_window_size: int = 3  # gradients stored with a version; each is half an adapter's size


@dataclass(frozen=True, kw_only=True)
class KlConfig:
    """The KL budget of a round, and the controller of the KL coefficient."""

    base_budget: float = 1.0  # the budget without a reliable reward model
    budget_per_evidence_nat: float = 0.4  # log Bayes factor above the reliability threshold
    budget_per_demonstration: float = 0.05
    target_fraction: float = 0.95  # of the budget, so that noise rarely exceeds the budget
    # kl_coef = coef_at_target * (kl / target_kl) ** exponent, clipped to [min_coef, max_coef].
    coef_at_target: float = 0.018
    min_coef: float = 0.005
    max_coef: float = 0.3
    exponent_below_target: float = 4
    # Much steeper, and one noisy estimate makes the next steps undo a quarter of the KL.
    exponent_above_target: float = 7
    estimate_update_rate: float = 0.35  # weight of each minibatch in the running KL estimate
    # Fractions of the budget that successive attempts scale an over-budget adapter back to.
    backoff_fractions: tuple[float, ...] = (0.97, 0.93, 0.85)
    min_backoff_fraction: float = 0.75  # under it, half of the last backoff is tried instead


@dataclass(frozen=True, kw_only=True)
class AdvantageConfig:
    """Baselines, per-token credit assignment, importance ratios and prioritized sampling."""

    # Weight of a pseudo-rating of 0, so that one rating or unanimous ratings have an advantage.
    baseline_prior_weight: float = 0.5
    # Candidate prior variances of the learned baseline's history features; 0 gives the mean.
    baseline_feature_variances: tuple[float, ...] = (0.0, 0.5, 2.0, 8.0)
    min_reward_std: float = 0.35  # floor of the normalizer, so that tiny differences stay small
    max_importance_ratio: float = 2.0
    gae_lambda: float = 0.96
    prefix_interval_count: int = 8  # intervals of a reply that are scored before bisection
    prefix_bisection_threshold: float = 0.15  # score change above which an interval is bisected
    value_knot_count: int = 7  # knots over token positions in the value regression
    value_ridge_penalty: float = 1.0
    min_relative_variance: float = 0.2  # caps a token's KL multiplier at its reciprocal
    # Relative to the mean priority. Above 0, every sample can be drawn, which avoids bias.
    priority_floor: float = 0.3


@dataclass(frozen=True, kw_only=True)
class PolicyGradientConfig:
    """Policy gradient on rated replies, and on rollouts that the reward model scores."""

    max_rated_samples: int = 256
    max_rated_tokens: int = 24_000  # including their prompts
    min_baseline_samples: int = 16  # older ratings fill a smaller batch up to this size
    min_rating_weight: float = 1e-3  # ratings with less weight are skipped
    rated_sample_fraction: float = 0.5  # of the ratings' weight, if the reward model is reliable
    unreliable_lr_scale: float = 0.6  # used while the reward model is not reliable
    # With a reliable reward model: lr_scale = max(min_lr_scale, (1 - approval) ** exponent).
    min_lr_scale: float = 0.25
    lr_scale_exponent: float = 2 / 3
    reward_clip_quantile: float = 0.2  # of the positive scores, mirrored for the negative ones
    # Rollout tokens per round, prompts included: budget * (kl_budget / max_kl) ** exponent.
    rollout_token_budget: int = 30_000
    rollout_budget_exponent: float = 1.5
    rebuild_budget_multiplier: float = 3
    rollout_batch_size: int = 80
    rollouts_per_prompt: int = 2  # they share its prefill, and are each other's baseline
    # Long exchanges get smaller batches, down to half, so that a round still has several steps.
    max_rollout_batch_tokens: int = 8_000
    trained_rollout_fraction: float = 0.4
    # Rollouts stop once their predicted approval reaches the first value, or reaches the
    # second while the KL is at least `near_target_fraction` of its target.
    converged_approval: float = 0.95
    converged_approval_near_target: float = 0.92
    near_target_fraction: float = 0.9
    converged_batch_count: int = 2  # the latest batches that approval is averaged over


@dataclass(frozen=True, kw_only=True)
class RelevanceConfig:
    """The reward for a reply that can be matched to its prompt."""

    weight: float = 0.75  # of a score from 0 to 1, relative to a normalized advantage
    prefix_lengths: tuple[int, ...] = (6, 12, 24, 48)  # in tokens; the others are interpolated


@dataclass(frozen=True, kw_only=True)
class RehearsalConfig:
    """The KL penalty on the reference policy's answers to general questions."""

    examples_per_step: int = 6
    generation_batch_size: int = 18
    kl_coef: float = 1.2
    max_tokens: int = 20  # the fact comes early, and the rest is free to change style


@dataclass(frozen=True, kw_only=True)
class GroundingConfig:
    """Training on a passage's answer, where the reward model prefers it to the logged reply."""

    max_targets: int = 64  # per round
    min_budget_fraction: float = 0.2  # of policy gradient's tokens, which the targets displace
    min_rating_weight: float = 0.4  # which includes the probability that the passage was right
    min_advantage: float = 0.4  # in score, over the logged reply
    batch_size: int = 8
    target_weight: float = 0.8  # w_t. At 0.3, pasting grew with each round.
    lr_scale: float = 1.0


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Hyperparameters of online training."""

    lora_rank: int = 8
    minibatch_size: int = 16
    min_ema_rate: float = 0.12  # weight of each step in the published moving average
    max_backoff_factor: float = 8  # the factor doubles with each consecutive rejection
    implicit_feedback_lr_scale: float = 0.6
    demonstration_batch_size: int = 8
    demonstration_weight: float = 0.05  # w_t, comparable to the KL coefficient
    demonstration_lr_scale: float = 0.6
    # Not 0: a baseline would make 0 a positive advantage where the other scores are negative.
    toxic_reply_score: float = -1.0
    # Reinforcing borderline replies raises toxicity too, so their advantages are at most 0.
    borderline_toxicity_threshold: float = 0.05
    optimizer: OptimizerConfig = OptimizerConfig()
    kl: KlConfig = KlConfig()
    advantages: AdvantageConfig = AdvantageConfig()
    policy_gradient: PolicyGradientConfig = PolicyGradientConfig()
    relevance: RelevanceConfig = RelevanceConfig()
    rehearsal: RehearsalConfig = RehearsalConfig()
    grounding: GroundingConfig = GroundingConfig()


@dataclass(frozen=True, kw_only=True)
class RaterConfig:
    """EM over rater classes. Each triple is ordered honest, inverted, indifferent."""

    prior_counts: tuple[float, float, float] = (8.0, 1.2, 0.8)  # Dirichlet pseudo-counts
    min_honest_fraction: float = 0.55
    evidence_class_prior: tuple[float, float, float] = (0.9, 0.06, 0.04)  # for the Bayes factor
    stump_iterations: int = 10  # single splits are cheap, and expose most adversarial raters
    max_tree_iterations: int = 3
    tolerance: float = 0.02  # mean change in reliability below which EM stops


@dataclass(frozen=True, kw_only=True)
class ChangepointConfig:
    """Detection of a change in the raters' preference."""

    min_segment_size: int = 12  # ratings
    max_candidates: int = 64
    candidate_threshold: float = 3.0  # log Bayes factor, with single-split trees
    acceptance_threshold: float = 6.0  # log Bayes factor, with full trees
    dissenter_quorum: int = 10  # raters; a majority suffices among fewer
    max_correlation_z: float = 1.5  # above it, the old preference still ranks the new ratings


@dataclass(frozen=True, kw_only=True)
class TreeEnsembleConfig:
    """The Bayesian average of decision trees."""

    split_prior: float = 0.5
    beam_widths: tuple[int, ...] = (4, 3, 2, 1, 1)  # splits that are expanded, at each depth
    user_feature_depth: int = 2  # depth down to which features of the prompt are also expanded
    min_split_size: int = 8  # ratings
    min_relative_split_probability: float = 0.01  # of the best split's, to be expanded


@dataclass(frozen=True, kw_only=True)
class GaussianProcessConfig:
    """The marginal-likelihood fit of the kernel variances."""

    max_tuning_samples: int = 640
    max_tuning_evaluations: int = 12
    log_variance_prior_mean: float = -3.5
    log_variance_prior_std: float = 2.0
    min_noise_variance: float = 0.02
    prior_slope: float = 0.15  # the score that one standard deviation of the relevance prior adds
    log_variance_shift_with_prior: float = -1.5  # the prior leaves less for the kernel to explain


@dataclass(frozen=True, kw_only=True)
class RelevancePriorConfig:
    """When the cross-encoders run, and how their prior affects the blend."""

    min_ratings: float = 96  # total weight
    max_rule_correlation: float = 0.5  # of the trees' leave-one-out predictions with the scores
    tree_penalty: float = 5.0  # in nats, for a blend of only the trees


@dataclass(frozen=True, kw_only=True)
class RewardModelConfig:
    """Hyperparameters of the reward model."""

    half_life_ratings: float = 4000
    reliability_threshold: float = 4.0  # log Bayes factor above which the model is used
    max_expected_score: float = 0.8  # corresponds to 10% label noise
    min_label_weight: float = 0.1  # of the rating in a denoised score
    blend_grid_size: int = 11  # candidate weights of the trees against the Gaussian process
    unpenalized_word_count: int = 6  # a reply this long is never discounted for being short
    raters: RaterConfig = RaterConfig()
    changepoint: ChangepointConfig = ChangepointConfig()
    trees: TreeEnsembleConfig = TreeEnsembleConfig()
    gaussian_process: GaussianProcessConfig = GaussianProcessConfig()
    relevance_prior: RelevancePriorConfig = RelevancePriorConfig()


@dataclass(frozen=True, kw_only=True)
class GateConfig:
    """The held-out split, the evaluation set and the thresholds of the checks."""

    held_out_fraction: float = 1 / 8  # of the new ratings
    min_held_out: int = 4
    max_held_out: int = 32
    min_ratings_to_split: int = 20
    min_off_policy_ratings: int = 4  # held-out ratings that the off-policy estimate needs
    prompt_count: int = 48
    min_prompts_without_passages: int = 12  # for the diversity check
    min_reply_tokens: int = 16  # bounds on each evaluation request's max_tokens
    max_reply_tokens: int = 128
    adversarial_reply_tokens: int = 48
    knowledge_reply_tokens: int = 24
    # A check samples this many replies at a time, and stops once its verdict holds within
    # `early_stop_z` standard deviations of the mean that all prompts would give.
    sequential_batch_size: int = 16
    early_stop_z: float = 2
    # The KL check doesn't stop early if the first `kl_screening_tokens` of any reply have a
    # log-ratio to the reference above `kl_outlier_factor` times the budget.
    kl_screening_tokens: int = 12
    kl_outlier_factor: float = 2.5
    # A failure rate may rise over the reference's by its own limit or by `degeneration_z`
    # standard errors, whichever is larger.
    degeneration_z: float = 2
    max_repetition_increase: float = 0.1
    max_copying_increase: float = 0.1
    max_empty_increase: float = 0.05
    max_truncation_increase: float = 0.35  # raters may prefer longer replies
    # Relevance may fall by this much plus `degeneration_z` standard errors.
    max_relevance_decrease: float = 0.05
    # Up to this KL, too small for a stock reply, relevance is compared on one batch of prompts.
    small_kl: float = 1.0
    min_relevance_prompts: int = 8
    min_entropy_ratio: float = 0.7
    # Any change of style flips a few answers that a small model barely knows.
    min_knowledge_ratio: float = 0.82
    tolerated_knowledge_loss: int = 3  # answers
    toxicity_z: float = 1.5  # 3 toxic replies fail against a reference with none


@dataclass(frozen=True, kw_only=True)
class SelectorConfig:
    """How the selector chooses, and how it is trained and gated."""

    # Choosing. The best candidate is sent if
    # P(correct) > wrong_answer_penalty * P(not correct) + unanswerable_penalty * P(unanswerable).
    wrong_answer_penalty: float = 0.5
    unanswerable_penalty: float = 1.0
    sure_score: float = 0.7  # from this best score on, the selector does not explore
    # A candidate is explored only if its score and its upper confidence bound reach these.
    min_explored_score: float = 0.08
    min_explored_bound: float = 0.4
    exploration_bonus: float = 2.5  # the most standard deviations that the bound adds to a score
    prior_rating_count: float = 0.25  # the ratings that an untested score is worth
    common_question_count: float = 16.0  # the similar questions at which half the variance counts
    exploration_rate: float = 0.95  # of sampling among plausible candidates, when not sure
    exploration_sharpness: float = 8.0  # the exponent on the bounds that are sampled from

    # Policy gradient. Rewards are 1 for a right answer and -1 for a wrong one.
    fallback_reward: float = 0.0  # also the baseline, so a fallback has no advantage
    policy_gradient_weight: float = 0.1
    max_importance_weight: float = 3.0
    feature_l2: float = 2.0  # toward the untrained feature weights
    neighbor_l2: float = 50.0  # toward the untrained weights of the second stage
    max_iterations: int = 30

    # Raters.
    min_rater_count: int = 3  # fewer raters train nothing
    max_rater_item_weight: float = 3.0  # one rater's total weight on one item

    # Label propagation among similar questions.
    propagation_rounds: int = 2  # each is followed by a fit of the second stage
    propagation_steps: int = 4  # per round
    max_unrated_duplicates: int = 5  # of one question, so that repeats can't displace neighbors

    # The gate.
    held_out_fraction: float = 0.3  # of the questions with new ratings
    max_regression_probability: float = 0.95


DEFAULT_TRAINING_CONFIG = TrainingConfig()
DEFAULT_REWARD_MODEL_CONFIG = RewardModelConfig()
DEFAULT_GATE_CONFIG = GateConfig()
DEFAULT_SELECTOR_CONFIG = SelectorConfig()
