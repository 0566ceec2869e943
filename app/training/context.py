"""The state that a round reads at its start, and that its later steps share."""

from dataclasses import dataclass, field, replace

from sqlalchemy.orm import Session

from app.serving.loader import LoadedVersion, PolicyLoader
from app.settings import Settings
from app.store import rounds, versions
from app.store.artifacts import ArtifactStore
from app.store.live_settings import apply_stored_settings
from app.store.round_failures import list_recent_failed_rounds
from app.store.selector_files import read_training_rows
from app.store.tables import Deployment, Round, Version
from app.store.version_parts import INSTRUCTIONS, SELECTOR
from app.training.dataset import RoundInputs, load_round_dataset
from app.training.instructions import InstructionInputs, load_instruction_inputs
from app.training.priority import run_at_low_priority
from app.training.selector import SelectorInputs, load_selector_inputs
from model.training.online.config import generate_seed


@dataclass(frozen=True)
class RoundContext:
    claimed_round: Round
    deployment: Deployment  # a snapshot, which the publish step compares with the current row
    anchor: LoadedVersion  # the reference policy
    parent_number: int  # the live version, or the anchor in a rebuild
    parent: Version | None  # None for the base model
    inputs: RoundInputs
    selector_inputs: SelectorInputs
    instruction_inputs: InstructionInputs
    rejection_count: int  # among the consecutive failed or rejected rounds before this one
    has_dropped_demonstrations: bool
    seed: int = field(default_factory=generate_seed)  # of both policies

    @property
    def is_rebuild(self) -> bool:
        return self.claimed_round.trigger == "rebuild"

    @property
    def generator_rating_ids(self) -> set[int]:
        return {rating.rating_id for rating in self.inputs.dataset.rated}

    @property
    def has_generator_data(self) -> bool:
        dataset = self.inputs.dataset
        if self.is_rebuild:
            return bool(self.generator_rating_ids or dataset.demonstrations)
        has_pending = not self.generator_rating_ids.isdisjoint(self.inputs.pending_rating_ids)
        return has_pending or bool(dataset.demonstrations or dataset.implicit_negatives)

    @property
    def has_selector_data(self) -> bool:
        return self._is_refit_due(self.selector_inputs)

    @property
    def has_instruction_data(self) -> bool:
        return self._is_refit_due(self.instruction_inputs)

    def _is_refit_due(self, inputs: SelectorInputs | InstructionInputs) -> bool:
        rating_ids = inputs.rows.rating_ids
        if self.is_rebuild:
            return bool(rating_ids)
        has_pending = not rating_ids.isdisjoint(self.inputs.pending_rating_ids)
        return has_pending or inputs.has_removed_rows


def load_round_context(
    session: Session,
    settings: Settings,
    loader: PolicyLoader,
    artifacts: ArtifactStore,
    base: str,
    claimed_round: Round,
) -> RoundContext:
    """Return the anchor, the parent and the dataset of `claimed_round` on the model `base`."""
    is_rebuild = claimed_round.trigger == "rebuild"
    deployment = versions.get_deployment(session, base)
    anchor = loader.load_version(versions.get_live_anchor(session, deployment))
    parent_number = anchor.number if is_rebuild else deployment.live_version
    parent = versions.get_version(session, base, parent_number)
    parent_rating_ids = set(parent.rating_ids) if parent else set()
    inputs = run_at_low_priority(
        load_round_dataset,
        session,
        apply_stored_settings(session, settings),
        anchor.policy,
        parent_number,
        parent_rating_ids,
        rebuild=is_rebuild,
    )
    parent_rows = read_training_rows(artifacts, parent, SELECTOR)
    selector_inputs = run_at_low_priority(load_selector_inputs, session, parent_rows)
    instruction_rows = read_training_rows(artifacts, parent, INSTRUCTIONS)
    instruction_inputs = run_at_low_priority(load_instruction_inputs, session, instruction_rows)

    failed_rounds = list_recent_failed_rounds(session)
    rejection_count = sum(map(rounds.has_rejected_generator, failed_rounds))
    drop_demonstrations = (
        bool(inputs.dataset.demonstrations)
        and rejection_count >= inputs.config.max_demonstration_rejections
    )
    if drop_demonstrations:
        inputs = replace(inputs, dataset=replace(inputs.dataset, demonstrations=[]))
    return RoundContext(
        claimed_round=claimed_round,
        deployment=deployment,
        anchor=anchor,
        parent_number=parent_number,
        parent=parent,
        inputs=inputs,
        selector_inputs=selector_inputs,
        instruction_inputs=instruction_inputs,
        rejection_count=rejection_count,
        has_dropped_demonstrations=drop_demonstrations,
    )
