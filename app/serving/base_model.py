"""Loads the pretrained model that the settings name, and raises `StartupError` on failure."""

lazy import torch

from app.errors import StartupError
from app.heap import trim_heap
from app.settings import Settings
from app.store import versions
from app.store.database import Database
from model.errors import InsufficientMemoryError, MissingDeviceError, UnusableModelError
lazy from model.policies.backend import BackendPolicy
lazy from model.policies.no_generator import NoGeneratorPolicy
lazy from model.policies.policy import Policy
lazy from model.policies.transformer.loading import choose_device, load_policy, load_remote_policy


def get_base_fingerprint(settings: Settings, database: Database) -> str | None:
    """Return the fingerprint of the weights that the stored versions of the model need, if any."""
    with database.read() as session:
        deployment = versions.find_latest_deployment(session, settings.model)
        return deployment.base if deployment else None


def load_base_policy(
    settings: Settings,
    *,
    for_training: bool,
    remote: bool = False,
    on_demand: bool = False,
    fingerprint: str | None = None,
) -> Policy:
    """Return `settings.model` as a policy, without weights if `remote`.

    With `on_demand`, its weights are loaded on first use.
    A hub revision that has `fingerprint` is preferred to the pinned one.
    """
    if settings.backend_url:
        return BackendPolicy.from_name(settings.model, settings.context_tokens)
    if settings.model == "none":
        return NoGeneratorPolicy(settings.context_tokens)
    try:
        if remote:
            return load_remote_policy(
                settings.model, context_length=settings.context_tokens, fingerprint=fingerprint
            )
        policy = load_policy(
            settings.model,
            context_length=settings.context_tokens,
            device=resolve_device(settings).type,
            precision=settings.precision,
            for_training=for_training,
            cache_bytes=settings.kv_cache_mb << 20,
            wait_for_kernels=for_training,
            on_demand=on_demand,
            fingerprint=fingerprint,
        )
    except UnusableModelError as error:
        raise StartupError(
            f"{error}. Set RAPPORT_MODEL to the hub name or the directory of a chat model, "
            "such as HuggingFaceTB/SmolLM2-360M-Instruct."
        ) from error
    except InsufficientMemoryError as error:
        raise StartupError(f"{error}. Set RAPPORT_MODEL to a smaller model.") from error
    trim_heap()  # a first start has just freed the prepared weights' unmapped copy
    return policy


def resolve_device(settings: Settings) -> torch.device:
    try:
        return choose_device(settings.device)
    except MissingDeviceError as error:
        raise StartupError(
            f"{error}. Unset RAPPORT_DEVICE to select a device automatically."
        ) from error
