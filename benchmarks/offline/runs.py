"""In-process training for the dialogue benchmark: the methods by name, and timed runs."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.offline.commands import Result
from model.policies.policy import Policy
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.transformer.loading import choose_device
from model.training.offline.actor_critic import ActorCritic
from model.training.offline.boundary_seeking import BoundarySeeking
from model.training.offline.config import AdversarialConfig, RolloutConfig
from model.training.offline.corpus import tokenize_dialogues
from model.training.offline.feature_matching import FeatureMatching
from model.training.offline.gumbel import GumbelSoftmaxGan
from model.training.offline.initialization import VocabularyConfig, initialize_seq2seq_policy
from model.training.offline.loop import TrainingLimits, TrainingMethod, run_training
from model.training.offline.maligan import MaliGan
from model.training.offline.mixer import Mixer
from model.training.offline.mle import MaximumLikelihood
from model.training.offline.on_policy import RolloutContext
from model.training.offline.policy_gradient import PolicyGradient
from model.training.offline.professor_forcing import ProfessorForcing
from model.training.offline.regs import Regs
from model.training.offline.seqgan import SeqGan
from model.training.offline.sequence_rewards import make_bleu_reward
from model.training.offline.trainable_policy import TrainablePolicy
from model.types import Dialogue, TokenizedExample

BATCH_SIZE = 64
DEVICE = choose_device("auto")
METHODS: dict[str, Callable[[RolloutContext, AdversarialConfig], TrainingMethod]] = {
    "pg-bleu": lambda context, _: PolicyGradient(context, make_bleu_reward(context.examples, 3)),
    "mixer": lambda context, _: Mixer(context, make_bleu_reward(context.examples, 3)),
    "actor-critic": lambda context, _: ActorCritic(context, make_bleu_reward(context.examples, 3)),
    "seqgan": lambda context, config: SeqGan(context, config, RolloutConfig()),
    "seqgan-whole": lambda context, config: SeqGan(context, config, RolloutConfig(rollout_count=0)),
    "seqgan-taught": lambda context, config: SeqGan(
        context, replace(config, teacher_forcing="one"), RolloutConfig()
    ),
    "regs": Regs,
    "maligan": MaliGan,
    "bgan": BoundarySeeking,
    "gumbel": GumbelSoftmaxGan,
    "textgan": FeatureMatching,
    "professor-forcing": lambda context, _: ProfessorForcing(context),
}


@dataclass(frozen=True)
class MleConfig:
    """Hyperparameters of maximum likelihood pretraining."""

    architecture: Architecture
    vocabulary: VocabularyConfig
    epochs: int
    learning_rate: float = 1e-2

    def create_method(
        self, train_dialogues: Sequence[Dialogue], valid_dialogues: Sequence[Dialogue], seed: int
    ) -> tuple[TrainingMethod, int]:
        """Return the training method for a new policy, and its number of steps."""
        policy = initialize_seq2seq_policy(
            train_dialogues, self.architecture, self.vocabulary, seed
        )
        policy.network.to(DEVICE)
        examples = tokenize_dialogues(policy, train_dialogues, "")
        valid_examples = tokenize_dialogues(policy, valid_dialogues, "")
        trainable = TrainablePolicy(
            policy, None, self.learning_rate, get_max_reply_length(examples), weight_decay=0.05
        )
        method = MaximumLikelihood(trainable, examples, valid_examples, BATCH_SIZE, seed=seed)
        return method, self.epochs * method.steps_per_epoch


def get_max_reply_length(examples: Sequence[TokenizedExample]) -> int:
    return max(len(example.token_ids) for example in examples)


def run_timed_training(method: TrainingMethod, steps: int, seed: int) -> Result:
    """Train `method` for `steps`, and return its CPU time and its last metrics."""
    start_time = time.process_time()
    state = run_training(method, TrainingLimits(steps), seed)
    cpu_seconds = round(time.process_time() - start_time)
    return {
        "seed": seed,
        "steps": state.steps,
        "cpu_seconds": cpu_seconds,
        "called_off": state.stop_reason,
        "last": next((point for point in state.curve[::-1] if len(point) > 1), {}),
    }


def load_seq2seq_policy(directory: Path) -> Seq2SeqPolicy:
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    return Seq2SeqPolicy.from_files(files, DEVICE)


def save_policy(policy: Policy, directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, data in policy.to_files().items():
        (directory / name).write_bytes(data)
