"""Keeps the anchor's answers to the built-in questions on disk, across rounds and restarts."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from pydantic import BaseModel, ValidationError

from app.data_directory import ANCHOR_CACHE_FILE
from app.data_io.atomic_write import write_private_file
from app.settings import Settings
from app.store.tables import Version
from model.policies.greedy_cache import CachedReply, GreedyReplyCache
from model.policies.transformer.rag_prompt import remove_passages
from model.training.online.data import RoundDataset

log = logging.getLogger(__name__)


class _CacheFile(BaseModel):
    key: str
    replies: dict[str, CachedReply]


@contextmanager
def open_anchor_cache(
    settings: Settings, base: str, anchor: Version | None, dataset: RoundDataset
) -> Iterator[GreedyReplyCache]:
    """Yield the cache of `anchor` (None for the model `base` itself), and store it afterwards."""
    if _is_system_prompt_personal(settings, dataset):
        yield GreedyReplyCache()  # the answers could quote it, and erasure does not reach the file
        return
    path = settings.data_dir / ANCHOR_CACHE_FILE
    key_parts = [base, anchor and anchor.artifact, settings.precision, dataset.system_prompt]
    key = sha256(json.dumps(key_parts).encode()).hexdigest()
    cache = GreedyReplyCache(_read_replies(path, key))
    stored_count = len(cache.replies)
    yield cache
    if len(cache.replies) > stored_count:
        _write_replies(path, _CacheFile(key=key, replies=cache.replies))


def _is_system_prompt_personal(settings: Settings, dataset: RoundDataset) -> bool:
    """Return whether a single rater, and not the operator, supplied the system prompt."""
    raters = {
        rating.rater
        for rating in dataset.rated
        if remove_passages(rating.episode.request.history[0].content) == dataset.system_prompt
    }
    return len(raters) == 1 and dataset.system_prompt != settings.system_prompt


def _read_replies(path: Path, key: str) -> dict[str, CachedReply]:
    with suppress(OSError, ValidationError):
        stored = _CacheFile.model_validate_json(path.read_bytes())
        if stored.key == key:
            return stored.replies
    return {}


def _write_replies(path: Path, content: _CacheFile) -> None:
    try:
        with write_private_file(path) as temporary_path:
            temporary_path.write_text(content.model_dump_json(), encoding="utf-8")
    except OSError as error:
        log.warning("Can't write the cache %s: %s", path, error.strerror)
