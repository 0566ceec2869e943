"""The last step of a round: stores its outcome and its version in one lease-fenced transaction."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from sqlalchemy.orm import Session

from app.settings import Settings
from app.store import (
    demonstrations,
    raters,
    ratings,
    rounds,
    selector_data,
    unlearning,
    versions,
)
from app.store.adapter_files import serialize_adapter
from app.store.artifacts import OPTIMIZER_FILE, ArtifactStore
from app.store.database import Database
from app.store.tables import Deployment, Round, RoundOutcome, Version
from app.store.version_parts import (
    REFITTED_POLICIES,
    RefittedPolicy,
    VersionPart,
    read_generator_part,
    read_refitted_part,
    write_version,
)
from app.training.context import RoundContext
from app.training.part_result import PartResult
from model.evaluation.checks import Check
from model.training.online.config import RoundConfig
from model.training.online.evaluate import Candidate, RoundResult

# Whether a timer round's version starts as a canary. It is called in the publishing transaction.
type CanaryPredicate = Callable[[Session, Settings], bool]

_LINEAGE_REPLACED_REASON = "Another bot went live during the round."
_DEMONSTRATIONS_DROPPED_REASON = (
    "The gate repeatedly rejected candidates trained on the demonstrations, so they are excluded."
)


@dataclass(frozen=True)
class GeneratorResult:
    result: RoundResult
    config: RoundConfig

    @property
    def failure_details(self) -> list[str]:
        return [check.detail for check in self.result.checks if not check.passed]

    @property
    def accepted_candidate(self) -> Candidate | None:
        return None if self.failure_details else self.result.candidate


@dataclass(frozen=True)
class _Results:
    """The results of a round's policies. A policy that had nothing to train on has none."""

    generator: GeneratorResult | None
    refitted: Mapping[RefittedPolicy, PartResult]

    @property
    def candidate(self) -> Candidate | None:
        return self.generator.accepted_candidate if self.generator else None

    @property
    def refitted_parts(self) -> dict[RefittedPolicy, VersionPart]:
        return {policy: result.part for policy, result in self.refitted.items() if result.part}

    @property
    def new_refit_rating_ids(self) -> set[int]:
        return set().union(*(result.new_rating_ids for result in self.refitted.values()))

    @property
    def is_generator_rejected(self) -> bool:
        return bool(self.generator and self.generator.failure_details)

    @property
    def is_removal_only(self) -> bool:
        """Whether the new version differs from its parent only in lacking removed data."""
        return self.candidate is None and not self.new_refit_rating_ids

    @property
    def checks(self) -> list[Check]:
        generator_checks = self.generator.result.checks if self.generator else []
        refit_checks = [result.check for result in self.refitted.values() if result.check]
        return [*generator_checks, *refit_checks]


@dataclass(frozen=True)
class Publisher:
    """Finishes the round of `context`. Each method raises `LeaseLostError` after a takeover."""

    settings: Settings
    database: Database
    artifacts: ArtifactStore
    context: RoundContext
    should_start_canary: CanaryPredicate

    def publish_results(
        self, generator: GeneratorResult | None, refitted: Mapping[RefittedPolicy, PartResult]
    ) -> None:
        """Store a version with each policy that passed its gate, and the parent's others."""
        results = _Results(generator, refitted)
        if generator:
            self._store_rater_agreement(generator.result.rater_trust)
        if results.candidate or results.refitted_parts:
            self._store_version(results)
        elif not all(check.passed for check in results.checks):
            self._reject_round(results)
        elif self.context.is_rebuild:
            self._restore_anchor()
        else:
            self._skip_round(self._format_reason(results))

    def _format_reason(self, results: _Results) -> str:
        sentences = [result.summary for result in results.refitted.values()]
        if generator := results.generator:
            if generator.failure_details and results.refitted:
                sentences.append("The new adapter was rejected.")
            sentences += generator.failure_details or [generator.result.summary]
        if self.context.has_dropped_demonstrations and not results.is_generator_rejected:
            sentences.append(_DEMONSTRATIONS_DROPPED_REASON)
        return " ".join(sentences) or "There are no new ratings."

    def _reject_round(self, results: _Results) -> None:
        with self._open_final_transaction(results) as (session, round_, deployment):
            if results.refitted and self._is_lineage_active(session, deployment):
                self._mark_results_trained(session, results)
            rounds.finish_round(round_, "rejected", self._format_reason(results))

    def _skip_round(self, reason: str) -> None:
        with self._open_final_transaction() as (session, round_, deployment):
            # If another lineage went live meanwhile, the ratings stay pending for that one.
            if self._is_lineage_active(session, deployment):
                self._mark_inputs_trained(session)
            rounds.finish_round(round_, "skipped", reason)

    def _restore_anchor(self) -> None:
        anchor_number = self.context.anchor.number
        reason = f"No trainable ratings remain, so version {anchor_number} is live."
        with self._open_final_transaction() as (session, round_, deployment):
            if not self._is_lineage_active(session, deployment):
                rounds.finish_round(round_, "skipped", _LINEAGE_REPLACED_REASON)
                return
            self._mark_inputs_trained(session)
            versions.set_live_version(session, deployment, anchor_number, reason)
            rounds.finish_round(round_, "promoted", reason)

    def _store_rater_agreement(self, rater_trust: Mapping[str, float]) -> None:
        context = self.context
        agreement_by_user = {
            user: rater_trust[rater]
            for user, rater in context.inputs.rater_by_user.items()
            if rater in rater_trust
        }
        with self.database.write() as session:
            rounds.lock_claimed_round(session, context.claimed_round)
            # After an erasure, this write could recreate a row with the erased user's name.
            deployment = versions.get_deployment(session, context.deployment.base)
            if deployment.taint_count == context.deployment.taint_count:
                raters.record_agreement(session, agreement_by_user)

    def _store_version(self, results: _Results) -> None:
        """Write the artifact and then the version. Delete the artifact if it is not inserted."""
        context = self.context
        version = write_version(
            self.artifacts,
            self._build_generator_part(results.generator),
            [
                results.refitted_parts.get(policy)
                or read_refitted_part(self.artifacts, context.parent, policy)
                for policy in REFITTED_POLICIES
            ],
            base=context.deployment.base,
            parent=context.parent_number,
            anchor=context.anchor.number,
        )
        version.seed = context.seed
        if results.refitted_parts:
            new_rating_count = len(results.new_refit_rating_ids)
            version.measures["ratings"] = version.measures.get("ratings", 0) + new_rating_count
        artifact_key = version.artifact
        try:
            is_inserted = self._insert_version(results, version)
        except rounds.LeaseLostError:
            self.artifacts.delete_artifact(artifact_key)
            raise
        if not is_inserted:
            self.artifacts.delete_artifact(artifact_key)

    def _build_generator_part(self, generator: GeneratorResult | None) -> VersionPart:
        """Return the accepted candidate of `generator`, or else the parent's adapter."""
        context = self.context
        if generator is None or (candidate := generator.accepted_candidate) is None:
            return read_generator_part(self.artifacts, context.parent)
        files = serialize_adapter(candidate.adapter, context.anchor.policy.base.name)
        files[OPTIMIZER_FILE] = candidate.optimizer_state
        training_config = generator.config.to_dict() | {
            "dataset": asdict(context.inputs.config),
            "signal_weight": self.settings.signal_weight,
            "discriminator_weight": self.settings.discriminator_weight,
        }
        rating_ids = sorted(set(candidate.rating_ids))
        return VersionPart(files, training_config, candidate.metrics, rating_ids)

    def _insert_version(self, results: _Results, version: Version) -> bool:
        """Insert and deploy `version`. After a conflict, skip the round and return False."""
        with self._open_final_transaction(results) as (session, round_, deployment):
            if not self._is_lineage_active(session, deployment):
                _defer_ratings(round_, _LINEAGE_REPLACED_REASON)
                return False
            if conflict := self._find_publish_conflict(session, deployment, version, results):
                _defer_ratings(round_, conflict)
                if self.context.is_rebuild:  # the version that it should replace is still live
                    rounds.enqueue_round(session, "rebuild")
                return False
            session.add(version)
            session.flush()
            if self.context.is_rebuild and results.is_generator_rejected:
                versions.mark_all_untrained(session)  # `version` has only the anchor's adapter
            self._mark_results_trained(session, results)
            outcome = self._deploy_version(session, deployment, version.number, results)
            rounds.finish_round(round_, outcome, self._format_reason(results), version.number)
            return True

    def _find_publish_conflict(
        self, session: Session, deployment: Deployment, version: Version, results: _Results
    ) -> str | None:
        """Return the change during the round that takes precedence over `version`, if any."""
        context = self.context
        # A part that is carried forward is being served already, whoever has been blocked since.
        rating_ids = version.rating_ids if results.candidate else []
        # A rollback does not cancel a rebuild: it is how an operator limits harm while one runs.
        if deployment.live_since != context.deployment.live_since and not context.is_rebuild:
            return f"Version {deployment.live_version} went live during the round."
        if deployment.taint_count != context.deployment.taint_count:
            return "A user was erased or blocked, or a correction revoked, during the round."
        if unlearning.is_tainted(session, version.parent):
            return f"Version {version.parent} is tainted, so it has to be rebuilt first."
        if deployment.paused and context.claimed_round.trigger == "timer":
            return "Learning was paused during the round."
        if raters.has_revoked_ratings(session, rating_ids) or any(
            selector_data.has_blocked_rows(session, result.rows)
            for result in results.refitted.values()
        ):
            return "A rater was blocked during the round."
        return None

    def _deploy_version(
        self, session: Session, deployment: Deployment, version_number: int, results: _Results
    ) -> RoundOutcome:
        if self.settings.require_approval:
            return "held"
        reason = self._format_reason(results)
        # A removal is never withdrawn or rolled back: the previous version has the removed data.
        is_guarded = not (self.context.is_rebuild or results.is_removal_only)
        is_timer_round = self.context.claimed_round.trigger == "timer"
        if is_guarded and is_timer_round and self.should_start_canary(session, self.settings):
            versions.start_canary(session, deployment, version_number, reason)
            return "canary"
        versions.set_live_version(session, deployment, version_number, reason, guarded=is_guarded)
        return "promoted"

    @contextmanager
    def _open_final_transaction(
        self, results: _Results | None = None
    ) -> Iterator[tuple[Session, Round, Deployment]]:
        """Lock the round and the deployment, and store the checks and steps of `results`."""
        with self.database.write() as session:
            round_ = rounds.lock_claimed_round(session, self.context.claimed_round)
            deployment = versions.get_deployment(session, self.context.deployment.base, lock=True)
            if results:
                round_.checks = [asdict(check) for check in results.checks]
            if results and results.generator:
                round_.steps = [asdict(step) for step in results.generator.result.steps]
            yield session, round_, deployment

    def _is_lineage_active(self, session: Session, deployment: Deployment) -> bool:
        return versions.is_active_lineage(session, deployment, self.context.anchor.number)

    def _mark_results_trained(self, session: Session, results: _Results) -> None:
        """A rejected adapter's inputs stay pending, to be retried with smaller steps.

        A rejected selector's don't: it would be the same fit, and they are in every later one.
        """
        if not results.is_generator_rejected:
            self._mark_inputs_trained(session)
            return
        selector_ids = self.context.selector_inputs.rows.rating_ids
        ratings.mark_trained(session, selector_ids - self.context.generator_rating_ids)

    def _mark_inputs_trained(self, session: Session) -> None:
        inputs = self.context.inputs
        if inputs.imported_at:
            demonstrations.mark_trained(session, inputs.imported_at)
        ratings.mark_trained(session, inputs.pending_rating_ids)


def _defer_ratings(round_: Round, conflict: str) -> None:
    rounds.finish_round(round_, "skipped", f"{conflict} The ratings wait for the next round.")
