"""Runs `rapport train` for the offline benchmarks, so that they measure the command's defaults."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import select

from app.serving.loader import PolicyLoader
from app.settings import Settings
from app.store.opening import connect_store
from app.store.tables import Version
from model.policies.policy import Policy

Result = dict[str, Any]

FORWARD_UNKNOWN_OPTIONS = {"allow_extra_args": True, "ignore_unknown_options": True}

# Benchmark names that are not a command's name.
_METHOD_ARGUMENTS = {
    "pg-bleu": ["pg"],
    "seqgan-whole": ["seqgan", "--roll-outs", "0"],
    "seqgan-taught": ["seqgan", "--teacher-forcing", "one"],
}
_SCHEDULED_SAMPLING = "scheduled-sampling"
_SELECT_LATEST_VERSION = select(Version).order_by(Version.number.desc()).limit(1)


@dataclass(frozen=True)
class TrainingStore:
    """A data directory, with the training data in `data_path`."""

    directory: Path
    data_path: Path

    def run_train_command(self, method: str, *arguments: object) -> Result:
        """Run `rapport train` with its output on stderr, and return its CPU time."""
        # No time limit, so that the result does not depend on the machine's speed.
        options = ["--data", self.data_path, "--minutes", 1e6, *arguments]
        command = [sys.executable, "-m", "app.cli", "train", method, *options]
        # Only the gate uses the toxicity classifier, after training.
        variables = {"RAPPORT_DATA_DIR": str(self.directory), "RAPPORT_ABUSE_MODEL": "none"}
        start_seconds = _get_child_cpu_seconds()
        subprocess.run(
            list(map(str, command)), env=os.environ | variables, stdout=sys.stderr, check=True
        )
        return {"cpu_seconds": round(_get_child_cpu_seconds() - start_seconds)}

    def read_latest_summary(self) -> Result:
        """Return the measures that the last command recorded, and the checks that it failed."""
        with connect_store(self._settings) as (database, artifacts), database.read() as session:
            version = session.scalars(_SELECT_LATEST_VERSION).one()
            checks = json.loads(artifacts.read_file(version, "training.json"))["checks"]
            failed_checks = [check["name"] for check in checks if not check["passed"]]
            details = [check["detail"] for check in checks]
            return version.measures | {"failed_checks": failed_checks, "checks": details}

    def load_latest_policy(self) -> Policy:
        with connect_store(self._settings) as (database, artifacts), database.read() as session:
            loader = PolicyLoader(self._settings, database, artifacts, for_training=True)
            return loader.load_version(session.scalars(_SELECT_LATEST_VERSION).one().number).policy

    @property
    def _settings(self) -> Settings:
        return Settings.from_environment().model_copy(update={"data_dir": self.directory})


def train_sequence_model(
    sequences: Iterable[Sequence[object]],
    mle_arguments: Sequence[object],
    method: str,
    method_arguments: Sequence[object],
    cache_directory: Path | None,
    *,
    use_early_stopping: bool = True,
) -> tuple[Policy, Result]:
    """Run `mle` on `sequences` unless `cache_directory` holds its result, and then `method`."""
    with TemporaryDirectory() as temporary_directory:
        data_path = Path(temporary_directory, "sequences.txt")
        lines = (" ".join(map(str, tokens)) + "\n" for tokens in sequences)
        data_path.write_text("".join(lines), "utf-8")
        store = TrainingStore(Path(temporary_directory, "store"), data_path)
        if not use_early_stopping:
            mle_arguments = [*mle_arguments, "--valid", data_path]  # its loss keeps falling
        result = {}
        if method == _SCHEDULED_SAMPLING:
            result = store.run_train_command("mle", *mle_arguments, "--scheduled-sampling", 0.25)
        elif cache_directory and cache_directory.exists():
            copytree(cache_directory, store.directory)
        else:
            result = store.run_train_command("mle", *mle_arguments)
            if cache_directory:
                copytree(store.directory, cache_directory)
        if method not in ("mle", _SCHEDULED_SAMPLING):
            name, *options = _METHOD_ARGUMENTS.get(method, [method])
            result = store.run_train_command(name, *options, "--from", 1, *method_arguments)
        return store.load_latest_policy(), result | store.read_latest_summary()


def print_result(result: Result) -> None:
    print(json.dumps(result, ensure_ascii=False), flush=True)


def _get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
