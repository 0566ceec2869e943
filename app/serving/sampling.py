"""Samples replies from a stored version, without a server."""

from app.errors import RequestError
from app.serving.loader import PolicyLoader
from app.settings import Settings
from app.store.live_settings import load_live_settings
from app.store.opening import open_store
from model.policies.episodes import build_request, generate_episodes
from model.types import Message, SamplingParams, ensure_system_prompt

_SAMPLE_INDEX_BITS = 20  # a sample's seed is the base seed followed by its index


def sample_replies(
    settings: Settings,
    version_number: int | None,
    prompt: str | None,
    *,
    sample_count: int,
    temperature: float,
    max_tokens: int | None,
    seed: int | None,
) -> list[str]:
    """Return replies to `prompt` from a version, or from the live one if `version_number` is None.

    `max_tokens` defaults to `settings.max_reply_tokens`.
    """
    database, artifacts = open_store(settings)
    settings = load_live_settings(database, settings)
    loader = PolicyLoader(settings, database, artifacts, for_training=False, register_base=False)
    if version_number is None:
        version_number = loader.get_live_number()
    version = loader.load_version(version_number)
    if version.policy.is_frozen or not version.policy.has_generator:
        raise RequestError(
            "Sampling needs a local model. Set RAPPORT_MODEL, and unset RAPPORT_BACKEND_URL."
        )
    messages = [Message("user", prompt)] if prompt else []
    history = ensure_system_prompt(messages, settings.system_prompt)
    max_tokens = max_tokens or settings.max_reply_tokens
    requests = []
    for index in range(sample_count):
        sample_seed = None if seed is None else seed << _SAMPLE_INDEX_BITS | index
        sampling = SamplingParams(max_tokens, temperature, seed=sample_seed)
        requests.append(build_request(version.policy, history, sampling))
    episodes = generate_episodes(version.policy, requests, version.adapter)
    return [episode.text for episode in episodes]
