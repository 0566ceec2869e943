"""The instruction policy's share of a round: its inputs from the store, its training and gate."""

from dataclasses import asdict, dataclass, replace

from sqlalchemy.orm import Session

from app.store import instruction_data, rewards, selector_data
from app.store.selector_data import TrainingRows
from app.store.selector_files import serialize_rows
from app.store.version_parts import INSTRUCTIONS, VersionPart
from app.training.part_result import PartResult
from model.policies.instructions import InstructionChoice, InstructionPolicy, get_instruction_id
from model.training.online.instructions import (
    DEFAULT_INSTRUCTION_CONFIG,
    InstructionRating,
    evaluate_instruction_policy,
    extract_style_features,
    train_instruction_policy,
)
from model.types import Exchange

_REMOVAL_SUMMARY = "The instruction policy was refitted without the blocked or deleted data."


@dataclass(frozen=True)
class InstructionInputs:
    """Every row that the policy is fitted on, oldest first."""

    rated: list[tuple[rewards.Reward, InstructionRating]]
    parent_rows: TrainingRows
    has_removed_rows: bool  # the parent was fitted on a row that is now deleted or blocked

    @property
    def ratings(self) -> list[InstructionRating]:
        return [rating for _, rating in self.rated]

    @property
    def rows(self) -> TrainingRows:
        return TrainingRows(
            frozenset(reward.rating_id for reward, _ in self.rated),
            frozenset(reward.reply_number for reward, _ in self.rated),
        )

    def drop_new_ratings(self) -> InstructionInputs:
        old_ids = self.parent_rows.rating_ids
        return replace(self, rated=[pair for pair in self.rated if pair[0].rating_id in old_ids])


def load_instruction_inputs(session: Session, parent_rows: TrainingRows) -> InstructionInputs:
    rated = []
    limit = DEFAULT_INSTRUCTION_CONFIG.max_ratings
    for reward, reply in instruction_data.list_instructed_rewards(session, limit):
        choice = InstructionChoice(**reply.instructions)
        if choice.probabilities:
            style = extract_style_features(Exchange((), reply.text, reply.finish_reason == "stop"))
            rating = InstructionRating(
                choice, reward.score, reward.weight, reward.rater, reward.version, style
            )
            rated.append((reward, rating))
    has_removed_rows = selector_data.has_removed_rows(session, parent_rows)
    return InstructionInputs(rated, parent_rows, has_removed_rows)


def fit_instructions(inputs: InstructionInputs, parent: InstructionPolicy) -> PartResult:
    """Train on `inputs`, and return a part to publish if it passes the gate against `parent`.

    If `parent` holds removed data, there is always a part, without the new ratings unless they
    passed.
    """
    policy = train_instruction_policy(inputs.ratings)
    check = evaluate_instruction_policy(policy, parent, inputs.ratings)
    new_rating_ids = inputs.rows.rating_ids - inputs.parent_rows.rating_ids
    if check and check.passed:
        summary = _describe_policy(policy, inputs)
        return PartResult(summary, check, _build_part(policy, inputs), inputs.rows, new_rating_ids)

    if check:
        summary = f"The new instruction policy was rejected. {check.detail}"
    else:
        summary = "The ratings give no significant reason to change the instructions."
    if not inputs.has_removed_rows:
        return PartResult(summary, check)
    inputs = inputs.drop_new_ratings()
    part = _build_part(train_instruction_policy(inputs.ratings), inputs)
    summary = f"{summary} {_REMOVAL_SUMMARY}" if check else _REMOVAL_SUMMARY
    return PartResult(summary, check, part, inputs.rows)


def _describe_policy(policy: InstructionPolicy, inputs: InstructionInputs) -> str:
    texts = {text for rating in inputs.ratings for text in rating.choice.texts}
    sentences = [f"The instruction policy learned from {len(inputs.rows.rating_ids)} ratings."]
    for text in sorted(texts):
        if offset := policy.logit_offsets.get(get_instruction_id(text)):
            sentences.append(f'It {"favors" if offset > 0 else "avoids"} "{text}"')
    return " ".join(sentences)


def _build_part(policy: InstructionPolicy, inputs: InstructionInputs) -> VersionPart:
    rows = inputs.rows
    return VersionPart(
        {
            INSTRUCTIONS.weights_file: policy.to_bytes(),
            INSTRUCTIONS.rows_file: serialize_rows(rows),
        },
        {INSTRUCTIONS.config_key: asdict(DEFAULT_INSTRUCTION_CONFIG)},
        {"instruction_ratings": len(rows.rating_ids)},
    )
