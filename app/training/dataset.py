"""Loads the generator's dataset from the store."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy.orm import Session

from app.settings import Settings
from app.store import (
    demonstrations,
    knowledge,
    learned_corrections,
    rewards,
    screenings,
    training_data,
    versions,
)
from app.store.tables import Reply
from app.training.episodes import EpisodeReader
from model.errors import PromptError
from model.policies.episodes import Episode, build_question_requests
from model.policies.policy import Policy
from model.policies.transformer.rag_prompt import get_passage, remove_passages
from model.rewards.feedback import RatedEpisode
from model.training.online.data import ImplicitNegative, RoundDataset
from model.types import SamplingParams

_PROBE_QUESTION = "why " * 64  # longer than the gate's questions


@dataclass(frozen=True, kw_only=True)
class DatasetConfig:
    """Limits on a round's dataset, which bound the round's duration."""

    max_unrated_replies: int = 512
    max_implicit_negatives: int = 32
    max_demonstrations: int = 256
    max_demonstration_tokens: int = 30_000  # including their prompts
    # Demonstrations may be the cause of rejections, and must not block the ratings indefinitely.
    max_demonstration_rejections: int = 3


DATASET_CONFIG = DatasetConfig()


@dataclass(frozen=True)
class RoundInputs:
    """A dataset, with the rows that the publish step updates."""

    dataset: RoundDataset
    config: DatasetConfig
    pending_rating_ids: list[int]  # marked as trained on publishing
    rater_by_user: Mapping[str, str]  # the key under which each user's ratings were weighted
    imported_at: datetime | None  # demonstrations up to this time are marked as trained


def load_round_dataset(
    session: Session,
    settings: Settings,
    policy: Policy,
    parent_number: int,
    parent_rating_ids: Collection[int],
    *,
    rebuild: bool = False,
) -> RoundInputs:
    """Return the inputs for training a child of version `parent_number`.

    Ratings outside `parent_rating_ids` count as new. With `rebuild`, demonstrations that were
    already trained on are included.
    """
    config = DATASET_CONFIG
    compatible_versions = versions.get_versions_by_anchor(session, parent_number)
    reader = EpisodeReader(policy, settings, compatible_versions)
    # These two are read first, so that rows that arrive meanwhile stay pending.
    pending_rating_ids = training_data.list_pending_rating_ids(session)
    imported_at = demonstrations.get_latest_import_time(session)
    if not policy.has_generator or policy.is_frozen:
        dataset = RoundDataset(settings.system_prompt, [])
        return RoundInputs(dataset, config, pending_rating_ids, {}, imported_at)

    round_rewards = rewards.select_round_rewards(session)
    rated = _load_rated_episodes(session, reader, round_rewards, parent_rating_ids)

    # Only the parent's replies, so that the next round does not train on the same ones again.
    negative_raters: Mapping[int, str] = {}
    if settings.signal_weight:
        negative_raters = screenings.list_implicit_negatives(
            session, parent_number, config.max_implicit_negatives
        )
    negative_replies = rewards.get_replies_by_number(session, negative_raters).values()
    implicit_negatives = [
        ImplicitNegative(episode, negative_raters[reply_number], settings.signal_weight)
        for reply_number, episode in _read_episodes(session, reader, negative_replies).items()
    ]

    # A reply without a rating of its own can have a reward from its conversation's rating.
    rewarded_numbers = {reward.reply_number for reward in round_rewards} | set(negative_raters)
    unrated_replies = [
        reply
        for reply in rewards.list_unrated_replies(session, config.max_unrated_replies)
        if reply.version == parent_number and reply.number not in rewarded_numbers
    ]

    dialogues = demonstrations.sample_demonstrations(
        session, config.max_demonstrations, pending_only=not rebuild
    )
    demonstration_episodes = reader.read_demonstrations(
        dialogues, config.max_demonstrations, config.max_demonstration_tokens
    )
    dataset = RoundDataset(
        _select_system_prompt(policy, settings, rated),
        rated,
        list(_read_episodes(session, reader, unrated_replies).values()),
        demonstration_episodes,
        implicit_negatives,
    )
    rater_by_user = {reward.user: reward.rater for reward in round_rewards if reward.user}
    return RoundInputs(dataset, config, pending_rating_ids, rater_by_user, imported_at)


def _load_rated_episodes(
    session: Session,
    reader: EpisodeReader,
    round_rewards: Sequence[rewards.Reward],
    parent_rating_ids: Collection[int],
) -> list[RatedEpisode]:
    reply_numbers = {reward.reply_number for reward in round_rewards}
    replies = rewards.get_replies_by_number(session, reply_numbers)
    episodes = _read_episodes(session, reader, replies.values())
    toxicity_flags = screenings.get_toxicity_flags(session, replies)
    rated = []
    for reward in round_rewards:
        if episode := episodes.get(reward.reply_number):
            reply = replies[reward.reply_number]
            is_replaced = reply.source == "excerpt"  # screening skips those
            rating = RatedEpisode(
                reward.rating_id,
                episode,
                reward.score,
                reward.rater,
                reward.weight,
                is_new=reward.rating_id not in parent_rating_ids,
                is_toxic=None if is_replaced else toxicity_flags.get(reward.reply_number),
                passage_confidence=reply.confidence or 1.0,
                is_passage_trusted=_has_cited_passage(reply),
                replacement=reply.text if is_replaced else None,
            )
            rated.append(rating)
    return rated


def _read_episodes(
    session: Session, reader: EpisodeReader, replies: Collection[Reply]
) -> dict[int, Episode]:
    """Return an episode by reply number, unless the reply is unreadable or its source is gone.

    Training on a reply that quotes a revoked correction or a deleted document could leak it.
    """
    cited_texts = {
        reply.number: reply.citations[0]["text"]
        for reply in replies
        if reply.citations and not reply.imported
    }
    current_texts = knowledge.find_current_texts(session, set(cited_texts.values()))
    excluded_numbers = {number for number, text in cited_texts.items() if text not in current_texts}
    excluded_numbers.update(learned_corrections.find_leaking_replies(session, replies))
    return {
        reply.number: episode
        for reply in replies
        if reply.number not in excluded_numbers and (episode := reader.read_logged_reply(reply))
    }


def _has_cited_passage(reply: Reply) -> bool:
    """A client's system prompt or an imported file can imitate a passage."""
    if reply.imported or not reply.citations:
        return False
    cited_text = reply.citations[0]["text"]
    return all(line in cited_text for line in get_passage(reply.history).splitlines())


def _select_system_prompt(policy: Policy, settings: Settings, rated: list[RatedEpisode]) -> str:
    """Return the most common system prompt in `rated`.

    Fall back to `settings.system_prompt` if the gate's questions would not fit in the context
    after it, which would fail every round.
    """
    first_messages = (rating.episode.request.history[0] for rating in rated)
    prompt_counts = Counter(
        remove_passages(message.content) for message in first_messages if message.role == "system"
    )
    most_common_prompt = max(prompt_counts, key=prompt_counts.__getitem__, default=None)
    system_prompt = most_common_prompt or settings.system_prompt
    sampling = SamplingParams(settings.max_reply_tokens)
    try:
        build_question_requests(policy, system_prompt, [_PROBE_QUESTION], sampling)
    except PromptError:
        return settings.system_prompt
    return system_prompt
