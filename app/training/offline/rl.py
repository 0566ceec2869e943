"""The RL job: trains an anchor on a reward function, in self-play, or against a discriminator."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch

from app.serving.loader import LoadedVersion
from app.training.offline.job import OfflineJob
from app.training.offline.output import TrainingError, TrainingOutput
from app.training.offline.reward_file import load_reward_file
from app.training.offline.rl_config import (
    DEFAULTS_BY_KIND,
    ResolvedOptions,
    RlConfig,
    resolve_options,
)
from app.training.reward_model import fit_reliable_reward_model
from model.policies.episodes import GenerationRequest, get_training_temperature
from model.policies.policy import Policy
from model.rewards.dialogue import DULL_REPLIES
from model.rewards.discriminator import DISCRIMINATOR_FILE
from model.training.offline.actor_critic import ActorCritic
from model.training.offline.adversarial import DiscriminatorTraining
from model.training.offline.boundary_seeking import BoundarySeeking
from model.training.offline.collapse_guard import CollapseGuard
from model.training.offline.config import AdversarialConfig
from model.training.offline.corpus import (
    are_plain_sequences,
    iter_all_exchanges,
    split_train_validation,
    tokenize_dialogues,
)
from model.training.offline.feature_matching import FeatureMatching
from model.training.offline.gumbel import GumbelSoftmaxGan
from model.training.offline.loop import (
    Metrics,
    StopCondition,
    TrainingLimits,
    TrainingMethod,
    seed_sampling,
)
from model.training.offline.maligan import MaliGan
from model.training.offline.mixer import Mixer
from model.training.offline.on_policy import (
    OnPolicyMethod,
    RewardFunction,
    RolloutContext,
    evaluate_policy,
)
from model.training.offline.policy_gradient import PolicyGradient
from model.training.offline.professor_forcing import ProfessorForcing
from model.training.offline.regs import Regs
from model.training.offline.self_play import SelfPlay, get_opening_messages
from model.training.offline.seqgan import SeqGan
from model.training.offline.sequence_rewards import make_bleu_reward, make_custom_reward
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import Dialogue, SamplingParams, TokenizedExample, ensure_system_prompt

_REWARD_METHODS: dict[str, Callable[[RolloutContext, RewardFunction], OnPolicyMethod]] = {
    "pg": PolicyGradient,
    "mixer": Mixer,
    "actor-critic": ActorCritic,
}
_ADVERSARIAL_METHODS: dict[str, type[DiscriminatorTraining]] = {
    "regs": Regs,
    "maligan": MaliGan,
    "bgan": BoundarySeeking,
    "gumbel": GumbelSoftmaxGan,
    "textgan": FeatureMatching,
    "discriminator": DiscriminatorTraining,
}


def run_rl(job: OfflineJob, config: RlConfig, dialogues: Sequence[Dialogue]) -> TrainingOutput:
    """Train by `config.method` on nine tenths of `dialogues`, and evaluate on the rest."""
    dialogues, validation_dialogues = split_train_validation(dialogues)
    start_version = job.registry.load_start_version(config.start_version)
    is_chat_model = start_version.policy.uses_history
    if config.start_version is None and is_chat_model and are_plain_sequences(dialogues):
        raise TrainingError(
            f"--data is plain sequences, and version {start_version.number} is a chat bot. "
            "Name the version to train with --from."
        )
    version = job.registry.get_trainable_version(start_version)
    policy = version.policy
    options = resolve_options(config, policy)
    max_validation_examples = DEFAULTS_BY_KIND[policy.kind].max_validation_examples
    examples, validation_examples = job.tokenize_dataset(
        policy, dialogues, validation_dialogues, max_validation_examples
    )
    context = _build_context(job, config, options, version, examples, validation_examples)
    trainable = context.trainable
    torch.manual_seed(config.seed)  # for the initial weights of a discriminator or a critic
    method, file_inputs = _build_method(
        job, config, options.adversarial, context, start_version, dialogues
    )
    # The `discriminator` command trains only the discriminator, and stores it with the policy.
    trains_policy = config.method != "discriminator"

    def evaluate() -> Metrics:
        seed_sampling(config.seed)
        return evaluate_policy(trainable, validation_examples)

    metrics_before = evaluate() if trains_policy and validation_examples else None
    limits = TrainingLimits(config.max_steps, 60 * config.max_minutes)
    training_config = asdict(config) | asdict(options)
    inputs = [
        training_config,
        file_inputs,
        trainable.max_tokens,
        version.base,
        version.number,
        examples,
    ]
    title = f"Training by {config.method}"
    stop_condition = _build_stop_condition(job, options.min_entropy_ratio, context)
    state = job.train(title, method, limits, config.seed, inputs, stop_condition)
    measures: dict[str, object] = {"replies": len(context.examples), "steps": state.steps}
    if metrics_before:
        metrics_after = evaluate()
        measures |= {"before": metrics_before, "after": metrics_after}
        changes = [
            f"{name} {value:.3f} to {metrics_after[name]:.3f}"
            for name, value in metrics_before.items()
        ]
        job.reporter.report_message(f"On held-out data: {', '.join(changes)}.")

    output = TrainingOutput(
        config.method,
        policy,
        trainable.adapter,
        start_version,
        measures,
        eval_requests=_build_eval_requests(job, policy, validation_dialogues),
        training_config=training_config,
        seed=config.seed,
    )
    if trains_policy:
        return output
    assert isinstance(method, DiscriminatorTraining)
    return replace(
        output,
        adapter=start_version.adapter,
        start_version=None,
        extra_files={DISCRIMINATOR_FILE: method.discriminator.to_bytes()},
        replaced_anchor=start_version.number,
    )


def _build_context(
    job: OfflineJob,
    config: RlConfig,
    options: ResolvedOptions,
    version: LoadedVersion,
    examples: Sequence[TokenizedExample],
    validation_examples: Sequence[TokenizedExample],
) -> RolloutContext:
    policy = version.policy
    defaults = DEFAULTS_BY_KIND[policy.kind]
    max_reply_length = max(len(example.token_ids) for example in examples)
    default_limit = max(max_reply_length, defaults.min_token_limit)
    default_limit = min(default_limit, job.settings.max_reply_tokens)
    max_tokens = min(config.max_tokens or default_limit, policy.context_length // 2)
    if config.method == "self-play" and policy.is_pretrained:
        # A reply is the next prompt, whose half of the context also holds the system prompt.
        max_tokens = min(max_tokens, policy.context_length // 4)
    trainable = TrainablePolicy(policy, version.adapter, options.learning_rate, max_tokens)
    context = RolloutContext(trainable, examples, options.batch_size, validation_examples)
    job.reporter.report_message(f"Starting from version {version.number}, a {policy.kind} model.")
    if dropped_count := len(examples) - len(context.examples):
        job.reporter.report_message(
            f"Left out {dropped_count} of {len(examples)} replies, "
            "for words outside its vocabulary."
        )
    return context


def _build_stop_condition(
    job: OfflineJob, min_entropy_ratio: float, context: RolloutContext
) -> StopCondition | None:
    if not min_entropy_ratio:
        return None
    defaults = DEFAULTS_BY_KIND[context.trainable.policy.kind]
    guard = CollapseGuard(
        context,
        min_entropy_ratio,
        get_training_temperature(job.settings.temperature),
        defaults.batch_size,
        defaults.collapse_check_interval,
    )
    return guard.get_stop_reason


def _build_method(
    job: OfflineJob,
    config: RlConfig,
    adversarial_config: AdversarialConfig,
    context: RolloutContext,
    start_version: LoadedVersion,
    dialogues: Sequence[Dialogue],
) -> tuple[TrainingMethod, Sequence[str]]:
    """Return the method, and the content or digest of the files that `config` names.

    The checkpoint's key includes the latter, so that a run with an edited file does not resume.
    """
    match config.method:
        case "seqgan":
            return SeqGan(context, adversarial_config, config.rollout), []
        case "professor-forcing":
            return ProfessorForcing(context), []
        case "self-play":
            dull_replies = _read_dull_replies(job, config.dull_replies_file)
            learned_reward = None
            if config.use_learned_reward:
                reward_model = fit_reliable_reward_model(job.settings, job.database, start_version)
                if reward_model is None:
                    raise TrainingError("--learned-reward needs ratings that show a clear pattern.")
                learned_reward = reward_model.predict
            method = SelfPlay(
                context,
                get_opening_messages(dialogues),
                job.settings.system_prompt,
                config.self_play,
                dull_replies,
                learned_reward,
            )
            return method, dull_replies
        case name if name in _REWARD_METHODS:
            reward_function, source_digests = _build_reward(job, config, context, dialogues)
            return _REWARD_METHODS[name](context, reward_function), source_digests
        case name:
            return _ADVERSARIAL_METHODS[name](context, adversarial_config), []


def _build_reward(
    job: OfflineJob, config: RlConfig, context: RolloutContext, dialogues: Sequence[Dialogue]
) -> tuple[RewardFunction, list[str]]:
    """Return the function that `config.reward` names, and the digests of its source files."""
    if config.reward == "bleu":
        return make_bleu_reward(context.examples, config.bleu_order), []
    reward_file = load_reward_file(config.reward)
    reward_function = make_custom_reward(
        reward_file.function,
        reward_file.import_scope.activate,
        context.trainable.policy,
        dialogues,
        job.settings.system_prompt,
    )
    return reward_function, reward_file.source_digests


def _read_dull_replies(job: OfflineJob, file_name: str | None) -> Sequence[str]:
    if file_name is None:
        return DULL_REPLIES
    path = Path(file_name)
    if not path.read_bytes().strip():
        raise TrainingError(f"--dull {path} is empty.")
    return [reply for _, reply in iter_all_exchanges(job.read_dataset([path]))]


def _build_eval_requests(
    job: OfflineJob, policy: Policy, dialogues: Sequence[Dialogue]
) -> list[GenerationRequest]:
    """Return a request for the last reply of each of `dialogues` whose prompt fits the context."""
    settings = job.settings
    max_tokens = min(settings.max_reply_tokens, policy.context_length // 2)
    sampling = SamplingParams(max_tokens, get_training_temperature(settings.temperature))
    requests = []
    for dialogue in dialogues:
        last_exchange = replace(dialogue, target_indices=dialogue.target_indices[-1:])
        for example in tokenize_dialogues(policy, [last_exchange], settings.system_prompt):
            history, _ = next(last_exchange.iter_exchanges())
            messages = tuple(ensure_system_prompt(history, settings.system_prompt))
            requests.append(GenerationRequest(messages, example.prompt_ids, sampling))
    return requests
