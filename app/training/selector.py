"""The selector's share of a round: its inputs from the store, its training and its gate."""

from dataclasses import asdict, dataclass, replace

from sqlalchemy.orm import Session

from app.store import ratings, rewards, selector_data
from app.store.selector_data import TrainingRows
from app.store.selector_files import serialize_selector
from app.store.version_parts import SELECTOR_CONFIG_KEY, VersionPart
from app.training.fix_cases import FixCase, check_fix_cases, load_fix_cases
from app.training.part_result import PartResult
from model.config import DEFAULT_SELECTOR_CONFIG, SelectorConfig
from model.evaluation.checks import Check
from model.policies.selector.index import SearchIndex
from model.policies.selector.types import Decision, ImportedRating, SelectorRating
from model.policies.selector.weights import SelectorWeights
from model.rewards.grounding import AnswerLocator
from model.training.online.selector import run_selector_round, train_selector
from model.types import Exchange

_REMOVAL_SUMMARY = "The selector was refitted without the data that was blocked or deleted."


@dataclass(frozen=True, kw_only=True)
class SelectorDatasetConfig:
    """Limits on the selector's dataset, which bound the round's duration."""

    max_ratings: int = 20_000  # of served replies, and again of imported ones
    max_unrated_queries: int = 2000


SELECTOR_DATASET_CONFIG = SelectorDatasetConfig()


@dataclass(frozen=True)
class SelectorInputs:
    """Every row that the selector is fitted on: each fit starts from the untrained weights."""

    ratings: list[tuple[rewards.Reward, SelectorRating]]
    imported: list[tuple[rewards.Reward, ImportedRating]]
    unrated_queries: dict[int, str]  # by reply number
    has_removed_rows: bool  # the parent was fitted on a row that is now deleted or blocked
    fix_cases: tuple[FixCase, ...] = ()

    @property
    def rated_rewards(self) -> list[rewards.Reward]:
        return [reward for reward, _ in [*self.ratings, *self.imported]]

    @property
    def new_rating_ids(self) -> set[int]:
        logged_ids = {reward.rating_id for reward, rating in self.ratings if rating.is_new}
        imported_ids = {reward.rating_id for reward, rating in self.imported if rating.is_new}
        return logged_ids | imported_ids

    @property
    def rows(self) -> TrainingRows:
        rated_rewards = self.rated_rewards
        rated_numbers = frozenset(reward.reply_number for reward in rated_rewards)
        return TrainingRows(
            frozenset(reward.rating_id for reward in rated_rewards),
            rated_numbers.union(self.unrated_queries),
        )

    def drop_new_ratings(self) -> SelectorInputs:
        return replace(
            self,
            ratings=[(reward, rating) for reward, rating in self.ratings if not rating.is_new],
            imported=[(reward, rating) for reward, rating in self.imported if not rating.is_new],
        )

    def unpack_dataset(self) -> tuple[list[SelectorRating], list[ImportedRating], list[str]]:
        """Return the leading arguments of `train_selector` and `run_selector_round`."""
        return (
            [rating for _, rating in self.ratings],
            [rating for _, rating in self.imported],
            list(self.unrated_queries.values()),
        )


def load_selector_inputs(session: Session, parent_rows: TrainingRows) -> SelectorInputs:
    """Return the selector's dataset. Ratings outside `parent_rows` count as new."""
    config = SELECTOR_DATASET_CONFIG
    served_rewards = selector_data.list_decision_rewards(session, config.max_ratings)
    decisions = selector_data.get_decisions(session, {r.reply_number for r in served_rewards})
    disliked_numbers = {reward.reply_number for reward in served_rewards if reward.score < 0}
    generated_replies = selector_data.get_generated_replies(session, disliked_numbers)
    answer_locator = AnswerLocator()
    served = []
    for reward in served_rewards:
        if decision := decisions.get(reward.reply_number):
            # The replies of a rated conversation share its score, as weaker evidence each.
            score = reward.weight * reward.score
            if score < 0 and reward.reply_number in generated_replies:
                reply, passage = generated_replies[reward.reply_number]
                prior = answer_locator.locate_answer(decision["query"], passage)
                score *= prior.compute_selector_share(reply)
            is_new = reward.rating_id not in parent_rows.rating_ids
            rating = SelectorRating(Decision.from_json(decision), score, reward.rater, is_new)
            served.append((reward, rating))
    return SelectorInputs(
        served,
        _load_imported_ratings(session, parent_rows, config.max_ratings),
        selector_data.list_unrated_queries(session, config.max_unrated_queries),
        selector_data.has_removed_rows(session, parent_rows),
        tuple(load_fix_cases(session)),
    )


def fit_selector(
    inputs: SelectorInputs, index: SearchIndex, parent: SelectorWeights, seed: int
) -> PartResult:
    """Train on `inputs`, and return a part to publish if it passes the gate against `parent`.

    If `parent` holds removed data, there is always a part. It then omits the new ratings unless
    they passed, so that deleting a conversation is no way around the gate.
    """
    config = DEFAULT_SELECTOR_CONFIG
    weights, evaluation = run_selector_round(*inputs.unpack_dataset(), index, parent, config, seed)
    if evaluation.passed and inputs.fix_cases:
        candidate = SelectorWeights.from_bytes(weights)
        fix_check = check_fix_cases(inputs.fix_cases, index, candidate, parent)
        if not fix_check.passed:
            evaluation = replace(evaluation, check=fix_check)
    check = None if evaluation.is_unchanged else evaluation.check
    if evaluation.passed:
        new_rating_ids = inputs.new_rating_ids
        noun = "rating" if len(new_rating_ids) == 1 else "ratings"
        summary = f"The selector learned from {len(new_rating_ids)} {noun}."
        if not new_rating_ids:
            summary = "The selector was refitted to the changed knowledge."
        part = _build_part(weights, inputs, config, seed)
        return PartResult(summary, check, part, inputs.rows, new_rating_ids)

    if check:
        summary = f"The new selector was rejected. {check.detail}"
    else:
        summary = _explain_no_change(inputs, evaluation.check, config)
    if not inputs.has_removed_rows:
        return PartResult(summary, check)
    if inputs.new_rating_ids:
        inputs = inputs.drop_new_ratings()
        weights = train_selector(*inputs.unpack_dataset(), index, config)
    summary = f"{summary} {_REMOVAL_SUMMARY}" if check else _REMOVAL_SUMMARY
    return PartResult(summary, check, _build_part(weights, inputs, config, seed), inputs.rows)


def _load_imported_ratings(
    session: Session, parent_rows: TrainingRows, limit: int
) -> list[tuple[rewards.Reward, ImportedRating]]:
    imported_rewards = selector_data.list_imported_answer_rewards(session, limit)
    replies = rewards.get_replies_by_number(session, {r.reply_number for r in imported_rewards})
    imported = []
    for reward in imported_rewards:
        if reply := replies.get(reward.reply_number):
            question = Exchange(reply.history, reply.text, finished=True).prompt
            # A file without a user column is not the work of one rater.
            rater = None if reward.user == ratings.OPERATOR else reward.rater
            is_new = reward.rating_id not in parent_rows.rating_ids
            rating = ImportedRating(question, reply.text, reward.score, rater, is_new)
            imported.append((reward, rating))
    return imported


def _explain_no_change(inputs: SelectorInputs, check: Check, config: SelectorConfig) -> str:
    raters = {reward.rater for reward in inputs.rated_rewards}
    if inputs.imported or len(raters) >= config.min_rater_count:
        return check.detail
    return (
        f"{check.detail} It needs ratings from {config.min_rater_count} users, "
        f"and has them from {len(raters)}."
    )


def _build_part(
    weights: bytes, inputs: SelectorInputs, config: SelectorConfig, seed: int
) -> VersionPart:
    rows = inputs.rows
    training_config = asdict(config) | {"dataset": asdict(SELECTOR_DATASET_CONFIG), "seed": seed}
    return VersionPart(
        serialize_selector(weights, rows),
        {SELECTOR_CONFIG_KEY: training_config},
        {"selector_ratings": len(rows.rating_ids)},
    )
