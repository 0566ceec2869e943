"""The SFT job: fine-tunes the transformer, or trains a seq2seq model, on dialogues."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from math import exp
from typing import Any, Literal

from app.serving.loader import LoadedVersion
from app.training.offline.job import OfflineJob
from app.training.offline.output import TrainingError, TrainingOutput
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.beam_search import reverse_example
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.training.offline.corpus import are_plain_sequences, split_train_validation
from model.training.offline.initialization import VocabularyConfig, initialize_seq2seq_policy
from model.training.offline.loop import TrainerState, TrainingLimits
from model.training.offline.mle import MaximumLikelihood
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import Dialogue, TokenizedExample

_BACKWARD_TIME_FRACTION = 0.25  # of `max_minutes`


@dataclass(frozen=True)
class SftDefaults:
    learning_rate: float
    batch_size: int
    epochs: int
    min_steps: int  # a small dataset needs more than `epochs`
    weight_decay: float
    max_validation_examples: int


_DEFAULTS_BY_KIND = {
    "transformer": SftDefaults(
        learning_rate=1e-3,
        batch_size=16,
        epochs=3,
        min_steps=40,
        weight_decay=0,
        max_validation_examples=48,
    ),
    "seq2seq": SftDefaults(
        learning_rate=3e-3,
        batch_size=64,
        epochs=12,
        min_steps=300,
        weight_decay=0.05,
        max_validation_examples=1200,
    ),
}


@dataclass(frozen=True)
class SftConfig:
    """The options of `rapport train mle`. None selects the default for the data or the model."""

    policy_kind: Literal["transformer", "seq2seq"] | None
    start_version: int | None
    architecture_overrides: Mapping[str, Any]  # fields of a new model's `Architecture`
    vocabulary_overrides: Mapping[str, Any]  # fields of its `VocabularyConfig`
    max_minutes: float
    epochs: int | None
    learning_rate: float | None
    batch_size: int | None
    scheduled_sampling: float = 0.0
    train_backward_model: bool = False
    seed: int = 0


def run_sft(
    job: OfflineJob,
    config: SftConfig,
    dialogues: Sequence[Dialogue],
    validation_dialogues: Sequence[Dialogue],
) -> TrainingOutput:
    """Train on `dialogues`. If `validation_dialogues` is empty, a tenth of them is held out."""
    if not validation_dialogues:
        dialogues, validation_dialogues = split_train_validation(dialogues)
    start_version = _load_start_version(job, config, dialogues)
    if start_version:
        version = job.registry.get_trainable_version(start_version)
    else:
        version = LoadedVersion(0, _initialize_policy(job, config, dialogues), None)
    policy = version.policy
    max_validation_examples = _DEFAULTS_BY_KIND[policy.kind].max_validation_examples
    examples, validation_examples = job.tokenize_dataset(
        policy, dialogues, validation_dialogues, max_validation_examples
    )
    time_fraction = 1.0
    if config.train_backward_model:
        _require_backward_support(policy)  # before the forward model's training is spent
        time_fraction -= _BACKWARD_TIME_FRACTION

    adapter, state = _train_model(
        job, config, "Learning the replies", version, examples, validation_examples, time_fraction
    )
    if config.train_backward_model:
        policy = _require_backward_support(policy).with_backward_model()
        _train_model(
            job,
            config,
            "Learning what they answer",
            replace(version, policy=policy.get_backward_policy() or policy, adapter=None),
            list(map(reverse_example, examples)),
            list(map(reverse_example, validation_examples)),
            _BACKWARD_TIME_FRACTION,
        )

    measures: dict[str, object] = {}
    if state.validation_losses:
        measures["perplexity"] = round(exp(min(state.validation_losses)), 2)
    measures |= {"replies": len(examples), "steps": state.steps}
    return TrainingOutput(
        "mle",
        policy,
        adapter,
        start_version,
        measures,
        is_supervised=True,
        training_config=asdict(config),
        seed=config.seed,
    )


def _train_model(
    job: OfflineJob,
    config: SftConfig,
    title: str,
    version: LoadedVersion,
    examples: list[TokenizedExample],
    validation_examples: list[TokenizedExample],
    time_fraction: float,
) -> tuple[LoraAdapter | None, TrainerState]:
    """Train `version` for up to `time_fraction` of `max_minutes`. Return its adapter and state."""
    defaults = _DEFAULTS_BY_KIND[version.policy.kind]
    trainable = TrainablePolicy(
        version.policy,
        version.adapter,
        config.learning_rate or defaults.learning_rate,
        max_tokens=0,  # SFT samples no replies
        weight_decay=defaults.weight_decay,
    )
    batch_size = config.batch_size or defaults.batch_size
    method = MaximumLikelihood(
        trainable, examples, validation_examples, batch_size, config.scheduled_sampling, config.seed
    )
    if config.epochs:
        max_steps = config.epochs * method.steps_per_epoch
    else:
        max_steps = max(defaults.epochs * method.steps_per_epoch, defaults.min_steps)
    limits = TrainingLimits(max_steps, 60 * config.max_minutes * time_fraction)
    inputs = [config, version.base, version.number, examples, validation_examples]
    state = job.train(title, method, limits, config.seed, inputs)
    return trainable.adapter, state


def _load_start_version(
    job: OfflineJob, config: SftConfig, dialogues: Sequence[Dialogue]
) -> LoadedVersion | None:
    """Return the anchor to fine-tune, or None if a new seq2seq model is to be trained."""
    has_overrides = config.architecture_overrides or config.vocabulary_overrides
    default_kind = "seq2seq" if has_overrides or are_plain_sequences(dialogues) else "transformer"
    if config.start_version is None and (config.policy_kind or default_kind) == "seq2seq":
        return None
    version = job.registry.load_start_version(config.start_version or 0)
    if config.policy_kind not in (None, version.policy.kind):
        raise TrainingError(
            f"--from {config.start_version} is a {version.policy.kind} model, "
            f"but --policy is {config.policy_kind}."
        )
    return version


def _initialize_policy(job: OfflineJob, config: SftConfig, dialogues: Sequence[Dialogue]) -> Policy:
    try:
        architecture = Architecture(**config.architecture_overrides)
    except ValueError as error:
        raise TrainingError(f"Change --hidden: {error}.") from error
    vocabulary = VocabularyConfig(**config.vocabulary_overrides)
    policy = initialize_seq2seq_policy(dialogues, architecture, vocabulary, config.seed)
    policy.network.to(job.registry.device)
    return policy


def _require_backward_support(policy: Policy) -> Seq2SeqPolicy:
    """Return `policy` if it can have a backward model, and raise `TrainingError` otherwise."""
    if not (isinstance(policy, Seq2SeqPolicy) and policy.uses_history):
        raise TrainingError("--backward needs a seq2seq model with an encoder.")
    return policy
