"""Backfills the log-probs from before top-p and other truncation, which vLLM does not report."""

from contextlib import suppress
from functools import lru_cache

from app.serving.loader import LoadedVersion, PolicyLoader
from app.store import training_data
from app.store.artifacts import DamagedArtifactError
from app.store.database import Database
from app.store.tables import Reply
from app.training.priority import run_at_low_priority
from model.types import SamplingParams, TokenizedExample

_MAX_REPLIES = 512


def backfill_policy_logprobs(database: Database, loader: PolicyLoader, base: str) -> None:
    """Score the newly rated replies of `base`, each under the version that generated it.

    Replies that remain unscored are trained on with an importance ratio of 1.
    """
    with database.read() as session:
        replies = training_data.find_replies_without_logprobs(session, base, _MAX_REPLIES)
    load_version = lru_cache(1)(loader.load_version)
    for reply in sorted(replies, key=lambda reply: reply.version):
        with suppress(DamagedArtifactError):  # the version may be retired
            _score_reply(database, load_version(reply.version), reply)


def _score_reply(database: Database, version: LoadedVersion, reply: Reply) -> None:
    example = TokenizedExample(reply.prompt_ids, reply.token_ids)
    if len(example.input_ids) >= version.policy.context_length:
        return
    temperature = SamplingParams(**reply.sampling).scoring_temperature
    logprobs = run_at_low_priority(
        version.policy.compute_logprobs, example, temperature, version.adapter
    )
    with database.write() as session:
        training_data.set_policy_logprobs(session, reply.number, logprobs)
