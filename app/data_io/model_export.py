"""Exports a version as a directory that other tools can load."""

from pathlib import Path
from typing import Literal

from app.data_io.atomic_write import write_atomically
from app.data_io.errors import DataIOError
from app.settings import Settings
from app.store import versions
from app.store.artifacts import (
    ADAPTER_CONFIG_FILE,
    ADAPTER_FILE,
    OPTIMIZER_FILE,
    SELECTOR_FILES,
    ArtifactStore,
)
from app.store.database import Database
from app.store.live_settings import load_live_settings
from app.store.tables import Deployment, Version
from model.identity import BACKEND_TEMPLATE_HASH, NO_GENERATOR_BASE
lazy from model.errors import UnusableModelError
lazy from model.nn.lora import LoraAdapter
lazy from model.policies.transformer.gguf_export.errors import UnsupportedGgufError
lazy from model.policies.transformer.gguf_export.modelfile import ServingDefaults
lazy from model.policies.transformer.gguf_export.writer import save_gguf
lazy from model.policies.transformer.loading import load_remote_policy
lazy from model.policies.transformer.merging import load_merged_checkpoint, save_merged_model

ModelFormat = Literal["peft", "merged", "gguf"]


def export_version(
    database: Database,
    artifacts: ArtifactStore,
    settings: Settings,
    version_number: int | None,
    output_directory: Path,
    model_format: ModelFormat,
) -> int:
    """Write a version to `output_directory`, and return its number.

    If `version_number` is None, export the live version of `settings.model`. The selector is never
    written, since it is derived from users' questions.
    """
    deployment, version = _resolve_version(database, settings.model, version_number)
    if deployment.base == NO_GENERATOR_BASE.fingerprint:
        raise DataIOError("RAPPORT_MODEL=none has no model to export.")
    if deployment.template_hash == BACKEND_TEMPLATE_HASH:
        raise DataIOError("A backend's model has no weights here to export. Export the ratings.")
    if deployment.is_custom and model_format == "gguf":
        raise DataIOError(
            "llama.cpp has no architecture for a custom model.",
            option_advice="Omit --format gguf and give --version, for Rapport's own format.",
        )
    with write_atomically(output_directory) as directory:
        directory.mkdir()
        if version and version.is_custom:
            _write_custom_model(database, artifacts, version, directory)
        elif model_format != "peft":
            adapter_bytes = None
            if version and ADAPTER_FILE in version.checksums:
                adapter_bytes = artifacts.read_file(version, ADAPTER_FILE)
            settings = load_live_settings(database, settings)
            _write_merged_model(deployment, adapter_bytes, settings, directory, model_format)
        elif version is None:
            raise DataIOError("Version 0 is the base model, which has no adapter.")
        elif ADAPTER_FILE not in version.checksums:
            raise DataIOError(
                f"Version {version.number} has no adapter: only its selector was trained, "
                "and a selector is not exported."
            )
        else:
            for name in (ADAPTER_FILE, ADAPTER_CONFIG_FILE):
                (directory / name).write_bytes(artifacts.read_file(version, name))
    return version.number if version else 0


def _resolve_version(
    database: Database, model_name: str, version_number: int | None
) -> tuple[Deployment, Version | None]:
    """Return the version, which is None for the base model, and its deployment."""
    with database.read() as session:
        if version_number:
            version = versions.find_version(session, version_number)
            if version is None:
                raise DataIOError(f"There is no version {version_number}.")
            return versions.get_deployment(session, version.base), version
        if version_number is None:
            deployment = versions.find_active_deployment(session, model_name)
        else:
            deployment = versions.find_latest_deployment(session, model_name)
        if deployment is None:
            raise DataIOError(
                f"This store has never served {model_name}.",
                option_advice="Set RAPPORT_MODEL, or give --version.",
            )
        number = deployment.live_version if version_number is None else 0
        return deployment, versions.get_version(session, deployment.base, number)


def _write_custom_model(
    database: Database, artifacts: ArtifactStore, version: Version, directory: Path
) -> None:
    """Copy the anchor's files and the adapter: no other tool has a format for these models."""
    with database.read() as session:
        anchor = session.get_one(Version, version.anchor)
    for source_version in (anchor, version):
        for name in source_version.checksums.keys() - {OPTIMIZER_FILE, *SELECTOR_FILES}:
            (directory / name).write_bytes(artifacts.read_file(source_version, name))


def _write_merged_model(
    deployment: Deployment,
    adapter_bytes: bytes | None,
    settings: Settings,
    directory: Path,
    model_format: ModelFormat,
) -> None:
    try:
        adapter = LoraAdapter.from_bytes(adapter_bytes) if adapter_bytes else None
        if model_format == "gguf":
            _write_gguf(deployment, adapter, settings, directory)
        else:
            save_merged_model(deployment.model, deployment.revision, adapter, directory)
    except UnsupportedGgufError as error:
        raise DataIOError(
            f"{deployment.model} can't be written as GGUF: {error}.",
            option_advice=(
                "Export it with --format merged, and convert that directory with llama.cpp's "
                "convert_hf_to_gguf.py."
            ),
        ) from error
    except UnusableModelError as error:
        raise DataIOError(f"{error}.") from error


def _write_gguf(
    deployment: Deployment, adapter: LoraAdapter | None, settings: Settings, directory: Path
) -> None:
    name = deployment.model
    policy = load_remote_policy(
        name, context_length=settings.context_tokens, fingerprint=deployment.base
    )
    defaults = ServingDefaults(
        settings.system_prompt, settings.temperature, settings.top_p, policy.context_length
    )
    checkpoint = load_merged_checkpoint(name, deployment.revision, adapter)
    save_gguf(checkpoint, Path(name).name, policy.renderer, defaults, directory)
