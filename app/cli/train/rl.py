"""The `rapport train` commands that need no raters: RL on a reward, and adversarial training."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from app.cli.importing import ColumnOption, ScaleOption, SkipBadRowsOption
from app.cli.train.options import (
    DataOption,
    FromOption,
    MinutesOption,
    PromoteOption,
    SeedOption,
    drop_unset_options,
    flatten_option_groups,
)
from model.config import EncoderType
from model.training.offline.config import (
    AdversarialConfig,
    RewardType,
    RolloutConfig,
    SelfPlayConfig,
    TeacherForcing,
)
lazy from app.cli.train.job import open_job, publish_and_print
lazy from app.training.offline.rl import run_rl
lazy from app.training.offline.rl_config import RlConfig

TeacherForcingRatioOption = Annotated[
    float,
    typer.Option("--teacher-share", ge=0, le=16, description="Real replies per sampled reply."),
]
EncoderTypeOption = Annotated[
    EncoderType, typer.Option("--discriminator", description="The discriminator's encoder.")
]
DiscriminatorStepsOption = Annotated[
    float | None,
    typer.Option(
        "--discriminator-steps", ge=0, le=100, description="Per policy step, such as 0.1 or 5."
    ),
]
WarmupRatioOption = Annotated[
    float | None,
    typer.Option(
        "--head-start",
        ge=0,
        le=0.9,
        description="The fraction of the run in which only the discriminator is trained.",
    ),
]
ShuffledRatioOption = Annotated[
    float | None,
    typer.Option(
        "--decoys",
        ge=0,
        le=0.9,
        description="The fraction of negatives that are real replies with shuffled tokens.",
    ),
]


@dataclass(frozen=True)
class RunOptions:
    data_paths: DataOption
    start_version: FromOption = None
    promote: PromoteOption = False
    max_steps: Annotated[
        int, typer.Option("--steps", ge=1, description="The maximum number of steps.")
    ] = 600
    max_minutes: MinutesOption = 20
    learning_rate: Annotated[
        float | None, typer.Option("--rate", ge=1e-9, description="The learning rate.")
    ] = None
    batch_size: Annotated[
        int | None, typer.Option("--batch", ge=4, description="Replies sampled per step.")
    ] = None
    max_tokens: Annotated[
        int | None,
        typer.Option(
            "--max-tokens", ge=2, description="Per sample. By default the longest real reply's."
        ),
    ] = None
    min_entropy_ratio: Annotated[
        float | None,
        typer.Option(
            "--min-entropy-ratio",
            ge=0,
            le=1,
            description="Stop when entropy falls under this fraction of the start's, or when "
            "repetition rises. 0 disables both. By default 0.8, 0.75 for seqgan on a seq2seq "
            "model, or 0 with --reward FILE or --least-entropy.",
        ),
    ] = None
    seed: SeedOption = 0
    column: ColumnOption = None
    scale: ScaleOption = None
    skip_bad_rows: SkipBadRowsOption = False


@dataclass(frozen=True)
class RewardOptions:
    reward: Annotated[
        str,
        typer.Option(
            "--reward", description="`bleu`, or FILE.py:NAME of a function of (messages, reply)."
        ),
    ] = "bleu"
    bleu_order: Annotated[
        int, typer.Option("--bleu-order", ge=1, le=8, description="The maximum n-gram length.")
    ] = 3


@dataclass(frozen=True)
class AdversarialOptions:
    encoder_type: EncoderTypeOption = AdversarialConfig.encoder_type
    discriminator_learning_rate: Annotated[
        float, typer.Option("--discriminator-rate", ge=1e-9, description="Its learning rate.")
    ] = AdversarialConfig.discriminator_learning_rate
    discriminator_steps: DiscriminatorStepsOption = AdversarialConfig.discriminator_steps
    discriminator_warmup_ratio: WarmupRatioOption = AdversarialConfig.discriminator_warmup_ratio
    min_entropy: Annotated[
        float,
        typer.Option(
            "--least-entropy",
            ge=0,
            description="Stop below this entropy per token, or at two samples below 1/8 of it.",
        ),
    ] = AdversarialConfig.min_entropy
    shuffled_negative_ratio: ShuffledRatioOption = AdversarialConfig.shuffled_negative_ratio

    def to_overrides(self) -> dict[str, Any]:
        """Return the options that are set. Each is a field of `AdversarialConfig`."""
        return drop_unset_options(**vars(self))


@dataclass(frozen=True)
class TeacherForcingOptions(AdversarialOptions):
    teacher_forcing: Annotated[
        TeacherForcing,
        typer.Option("--teacher-forcing", description="The reward of real replies in a batch."),
    ] = AdversarialConfig.teacher_forcing
    teacher_forcing_ratio: TeacherForcingRatioOption = AdversarialConfig.teacher_forcing_ratio


@dataclass(frozen=True)
class SeqGanOptions(TeacherForcingOptions):
    """None selects the default for the model."""

    discriminator_steps: DiscriminatorStepsOption = None
    discriminator_warmup_ratio: WarmupRatioOption = None
    shuffled_negative_ratio: ShuffledRatioOption = None


def train_self_play(
    run: RunOptions,
    max_turns: Annotated[
        int, typer.Option("--turns", ge=1, le=32, description="Turns at the end of the run.")
    ] = SelfPlayConfig.max_turns,
    discount: Annotated[
        float, typer.Option("--discount", ge=0, le=1, description="The discount factor per turn.")
    ] = SelfPlayConfig.discount,
    temperature: Annotated[
        float, typer.Option("--temperature", ge=0.1, le=2)
    ] = SelfPlayConfig.temperature,
    kl_coef: Annotated[
        float, typer.Option("--kl-weight", ge=0, description="The KL penalty's coefficient.")
    ] = SelfPlayConfig.kl_coef,
    teacher_forcing_ratio: TeacherForcingRatioOption = SelfPlayConfig.teacher_forcing_ratio,
    dull_replies_path: Annotated[
        Path | None,
        typer.Option("--dull", exists=True, dir_okay=False, description="A .txt of dull replies."),
    ] = None,
    use_learned_reward: Annotated[
        bool, typer.Option("--learned-reward", description="Add the reward model's score.")
    ] = False,
) -> None:
    """Self-play: two copies of the bot converse, and are rewarded for sustaining the dialogue."""
    _run_method(
        "self-play",
        run,
        self_play=SelfPlayConfig(max_turns, discount, temperature, kl_coef, teacher_forcing_ratio),
        dull_replies_file=str(dull_replies_path) if dull_replies_path else None,
        use_learned_reward=use_learned_reward,
    )


def train_policy_gradient(run: RunOptions, options: RewardOptions) -> None:
    """Policy gradient on BLEU, or on your own reward function."""
    _run_method("pg", run, **vars(options))


def train_mixer(run: RunOptions, options: RewardOptions) -> None:
    """MIXER: policy gradient, annealed from likelihood to the reward during the run."""
    _run_method("mixer", run, **vars(options))


def train_actor_critic(run: RunOptions, options: RewardOptions) -> None:
    """Policy gradient with a critic that assigns the reward to tokens."""
    _run_method("actor-critic", run, **vars(options))


def train_seqgan(
    run: RunOptions,
    options: SeqGanOptions,
    rollout_count: Annotated[
        int,
        typer.Option(
            "--roll-outs", ge=0, le=256, description="Per prefix; 0 rewards only whole replies."
        ),
    ] = RolloutConfig.rollout_count,
    stride: Annotated[
        int, typer.Option("--stride", ge=1, description="Tokens between prefixes.")
    ] = RolloutConfig.stride,
    reward_type: Annotated[
        RewardType, typer.Option("--payment", description="The discriminator output to reward.")
    ] = RolloutConfig.reward_type,
) -> None:
    """SeqGAN: the discriminator's score is the reward, assigned to tokens by rollouts."""
    rollout = RolloutConfig(rollout_count, stride, reward_type)
    _run_method("seqgan", run, adversarial_overrides=options.to_overrides(), rollout=rollout)


def train_regs(run: RunOptions, options: TeacherForcingOptions) -> None:
    """REGS: a reward for every token, from a discriminator that scores every prefix."""
    _run_method("regs", run, adversarial_overrides=options.to_overrides())


def train_maligan(run: RunOptions, options: TeacherForcingOptions) -> None:
    """MaliGAN: likelihood of the bot's own replies, weighted by the discriminator."""
    _run_method("maligan", run, adversarial_overrides=options.to_overrides())


def train_boundary_seeking(run: RunOptions, options: TeacherForcingOptions) -> None:
    """Boundary-seeking GAN: move replies to the discriminator's decision boundary."""
    _run_method("bgan", run, adversarial_overrides=options.to_overrides())


def train_gumbel(run: RunOptions, options: AdversarialOptions) -> None:
    """Follow the discriminator's gradient through Gumbel-softmax samples."""
    _run_method("gumbel", run, adversarial_overrides=options.to_overrides())


def train_textgan(run: RunOptions, options: AdversarialOptions) -> None:
    """TextGAN: match the discriminator's features of real replies."""
    _run_method("textgan", run, adversarial_overrides=options.to_overrides())


def train_professor_forcing(run: RunOptions) -> None:
    """Match a seq2seq model's hidden states in free running to those in teacher forcing."""
    _run_method("professor-forcing", run)


def train_discriminator(
    run: RunOptions, encoder_type: EncoderTypeOption = AdversarialConfig.encoder_type
) -> None:
    """Train a classifier of your replies against the bot's, as an extra reward in every round."""
    learning_rate = run.learning_rate or AdversarialConfig.discriminator_learning_rate
    options = AdversarialOptions(encoder_type, learning_rate)
    _run_method("discriminator", run, adversarial_overrides=options.to_overrides())


_COMMANDS_BY_PANEL: dict[str, dict[str, Callable[..., None]]] = {
    "From a reward": {
        "self-play": train_self_play,
        "pg": train_policy_gradient,
        "mixer": train_mixer,
        "actor-critic": train_actor_critic,
    },
    "Against a discriminator": {
        "seqgan": train_seqgan,
        "regs": train_regs,
        "maligan": train_maligan,
        "bgan": train_boundary_seeking,
        "gumbel": train_gumbel,
        "textgan": train_textgan,
        "professor-forcing": train_professor_forcing,
        "discriminator": train_discriminator,
    },
}


def register_commands(train_cli: typer.Typer) -> None:
    for panel, commands in _COMMANDS_BY_PANEL.items():
        for name, command in commands.items():
            train_cli.command(name, rich_help_panel=panel)(flatten_option_groups(command))


def _run_method(method: str, run: RunOptions, **method_options: Any) -> None:
    """Train by `method` and publish the result. `method_options` are fields of `RlConfig`."""
    config = RlConfig(
        method=method,
        start_version=run.start_version,
        max_steps=run.max_steps,
        max_minutes=run.max_minutes,
        learning_rate=run.learning_rate,
        batch_size=run.batch_size,
        max_tokens=run.max_tokens,
        seed=run.seed,
        min_entropy_ratio=run.min_entropy_ratio,
        **method_options,
    )
    with open_job(run.column, run.scale, run.skip_bad_rows) as job:
        output = run_rl(job, config, job.read_dataset(run.data_paths))
        publish_and_print(job, output, promote=run.promote)
