"""The steps that every offline job shares: read the data, train with checkpoints, publish.

`sft`, `rl` and `retrieval` each use an `OfflineJob` to produce a `TrainingOutput`.
"""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from app.data_directory import CHECKPOINTS_DIRECTORY
from app.data_io.datasets import read_dialogues
from app.data_io.importer import ImportOptions, ImportSummary, ProgressCallback
from app.settings import Settings
from app.store.artifacts import ArtifactStore
from app.store.database import Database
from app.store.live_settings import load_live_settings
from app.training.gate_cases import read_cases
from app.training.offline.gate import is_blocking_check, run_anchor_gate
from app.training.offline.output import TrainingError, TrainingOutput
from app.training.offline.registry import VersionRegistry
from model.evaluation.checks import Check
from model.policies.policy import Policy
from model.rewards.toxicity import load_toxicity_classifier
from model.training.offline.corpus import tokenize_dialogues
from model.training.offline.loop import (
    Metrics,
    StepCallback,
    StopCondition,
    TrainerState,
    TrainingLimits,
    TrainingMethod,
    run_training,
)
from model.types import Dialogue, TokenizedExample


class JobReporter(Protocol):
    """Receives a job's progress, for display."""

    def report_message(self, message: str) -> None: ...

    def report_import(self, summary: ImportSummary) -> None: ...

    def track_progress(self) -> AbstractContextManager[ProgressCallback]: ...

    def track_training(
        self, title: str, *, is_resumed: bool
    ) -> AbstractContextManager[StepCallback]: ...

    def report_training_end(self, state: TrainerState) -> None: ...


@dataclass(frozen=True)
class PublishResult:
    version_number: int
    blocking_failures: list[Check]
    advisory_failures: list[Check]
    is_promoted: bool


class OfflineJob:
    """One run of `rapport train`."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        artifacts: ArtifactStore,
        import_options: ImportOptions,
        reporter: JobReporter,
    ) -> None:
        read_cases(settings)  # an invalid file fails here instead of after training
        self.settings = load_live_settings(database, settings)
        self.database = database
        self.reporter = reporter
        self.registry = VersionRegistry(settings, database, artifacts)
        self.registry.delete_orphan_files()
        self._import_options = import_options
        self._curves: dict[str, list[Metrics]] = {}
        self._checkpoints: list[Path] = []

    @property
    def has_checkpoint(self) -> bool:
        return any(path.exists() for path in self._checkpoints)

    def read_dataset(self, paths: Sequence[Path]) -> list[Dialogue]:
        """Return the dialogues in `paths` that are to be imitated, and report skipped rows."""
        summary = ImportSummary()
        with self.database.read() as session:
            dialogues = read_dialogues(
                session, paths, self._import_options, summary, self._is_toxic
            )
        self.reporter.report_import(summary)
        return dialogues

    def tokenize_dataset(
        self,
        policy: Policy,
        training_dialogues: Sequence[Dialogue],
        validation_dialogues: Sequence[Dialogue],
        max_validation_examples: int,
    ) -> tuple[list[TokenizedExample], list[TokenizedExample]]:
        """Return the training examples, and an evenly spaced sample of the validation examples."""
        system_prompt = self.settings.system_prompt
        examples = tokenize_dialogues(policy, training_dialogues, system_prompt)
        if not examples:
            raise TrainingError(
                "Every message in --data is too long for the model's context of "
                f"{policy.context_length} tokens. Raise RAPPORT_CONTEXT_TOKENS."
            )
        validation_examples = tokenize_dialogues(policy, validation_dialogues, system_prompt)
        stride = len(validation_examples) // max_validation_examples + 1
        return examples, validation_examples[::stride]

    def train(
        self,
        title: str,
        method: TrainingMethod,
        limits: TrainingLimits,
        seed: int,
        inputs: object,
        stop_condition: StopCondition | None = None,
    ) -> TrainerState:
        """Run `method`, resuming from the checkpoint of an interrupted run with equal arguments.

        `inputs` is everything else that the result depends on; see `compute_checkpoint_key`.
        """
        directory = self.settings.data_dir / CHECKPOINTS_DIRECTORY
        directory.mkdir(exist_ok=True)
        key = compute_checkpoint_key([title, limits, seed, inputs])
        checkpoint = directory / f"{key}.safetensors"
        self._checkpoints.append(checkpoint)
        with self.reporter.track_training(title, is_resumed=checkpoint.exists()) as on_step:
            state = run_training(method, limits, seed, checkpoint, on_step, stop_condition)
        self.reporter.report_training_end(state)
        self._curves[title] = state.curve
        return state

    def publish(self, output: TrainingOutput, *, promote: bool) -> PublishResult:
        """Run the gate and store `output`. If `promote`, make it live unless a check blocks it."""
        checks = run_anchor_gate(self.settings, self.database, output)
        version = self.registry.store_output(output, checks, self._curves)[-1]
        for checkpoint in self._checkpoints:
            checkpoint.unlink(missing_ok=True)
        failures = [check for check in checks if not check.passed]
        blocking_failures = [check for check in failures if is_blocking_check(output, check)]
        advisory_failures = [check for check in failures if check not in blocking_failures]
        is_promoted = promote and not blocking_failures
        if is_promoted:
            self.registry.promote_version(version)
        return PublishResult(version.number, blocking_failures, advisory_failures, is_promoted)

    def _is_toxic(self, text: str) -> bool:
        classifier = load_toxicity_classifier(self.settings.abuse_model)
        return bool(classifier and classifier.classify_texts([text])[0])


def compute_checkpoint_key(inputs: object) -> str:
    """Return a hash of `inputs`, which consists of JSON values and dataclasses of them."""
    encoded_inputs = json.dumps(inputs, sort_keys=True, default=vars).encode()
    return sha256(encoded_inputs).hexdigest()[:32]
