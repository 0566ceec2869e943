"""Versions, and the deployments that serve them."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import exists, func, select, update
from sqlalchemy.orm import Session, undefer

from app.errors import ConflictError, NotFoundError
from app.store.columns import get_current_time
from app.store.database import acquire_advisory_lock, increase_cache_size
from app.store.tables import (
    ChangeAction,
    Demonstration,
    Deployment,
    DeploymentChange,
    DeploymentKind,
    Rating,
    Version,
)
from model.identity import CUSTOM_BASE, BaseIdentity


def register_base(session: Session, base: BaseIdentity) -> None:
    """Create the deployment of `base` if it has none. A custom one starts inactive."""
    acquire_advisory_lock(session)
    if session.get(Deployment, base.fingerprint):
        return
    is_pretrained = base != CUSTOM_BASE
    session.add(
        Deployment(
            base=base.fingerprint,
            kind="pretrained" if is_pretrained else "custom",
            is_active=is_pretrained and find_active_custom_deployment(session) is None,
            model=base.name,
            revision=base.revision,
            template_hash=base.template_hash,
        )
    )
    if is_pretrained:
        mark_all_untrained(session)  # adapters don't transfer between base models


def mark_all_untrained(session: Session) -> None:
    """Make every trainable rating and demonstration pending for the next round."""
    increase_cache_size(session)
    is_trained = Rating.stands, Rating.teaches, ~Rating.unlearned
    # Without `synchronize_session=False`, the statement would return every updated row's id.
    statement = update(Rating).where(*is_trained).values(unlearned=True)
    session.execute(statement.execution_options(synchronize_session=False))
    session.execute(update(Demonstration).where(~Demonstration.unlearned).values(unlearned=True))


def get_deployment(session: Session, base: str, *, lock: bool = False) -> Deployment:
    return session.get_one(Deployment, base, with_for_update=lock)


def find_latest_deployment(session: Session, model: str) -> Deployment | None:
    """Return the newest deployment named `model`, for callers that have no fingerprint."""
    query = select(Deployment).where(Deployment.model == model)
    return session.scalar(query.order_by(Deployment.created_at.desc()).limit(1))


def find_last_changed_deployment(session: Session) -> Deployment | None:
    """Return the pretrained deployment whose live version changed last."""
    query = select(Deployment).where(Deployment.kind == "pretrained")
    return session.scalar(query.order_by(Deployment.live_since.desc()).limit(1))


def find_live_version(session: Session, base: str) -> Version | None:
    """Return the live version of `base` with its `rating_ids`, or None if it has no row."""
    query = select(Version).join(Deployment, Deployment.live_version == Version.number)
    return session.scalar(query.where(Deployment.base == base).options(undefer(Version.rating_ids)))


def find_active_custom_deployment(session: Session) -> Deployment | None:
    return session.scalar(
        select(Deployment).where(Deployment.kind == "custom", Deployment.is_active)
    )


def find_active_deployment(session: Session, model: str) -> Deployment | None:
    """Return the deployment that a process configured with the pretrained `model` serves."""
    return find_active_custom_deployment(session) or find_latest_deployment(session, model)


def activate_deployments(session: Session, kind: DeploymentKind) -> None:
    """Activate the deployments of `kind`, and deactivate all others."""
    session.execute(update(Deployment).values(is_active=Deployment.kind == kind))


def get_live_anchor(session: Session, deployment: Deployment) -> int:
    live_version = get_version(session, deployment.base, deployment.live_version)
    return live_version.anchor if live_version else 0


def get_versions_by_anchor(session: Session, number: int) -> set[int]:
    """Return the numbers of the versions that share the anchor of version `number`."""
    anchor = session.scalar(select(Version.anchor).where(Version.number == number))
    return set(session.scalars(select(Version.number).where(Version.anchor == anchor)))


def find_version(session: Session, number: int) -> Version | None:
    """Return version `number` of any deployment, or None if it has no row."""
    return session.get(Version, number)


def get_version(session: Session, base: str, number: int) -> Version | None:
    """Return version `number` of `base`, or None for version 0. Raise if `base` lacks it."""
    if number == 0:
        return None
    version = session.get(Version, number)
    if version is None:
        raise NotFoundError(f"There is no version {number}.", "version")
    if version.base != base:
        model = get_deployment(session, version.base).model
        raise ConflictError(f"Version {number} belongs to another base model, {model}.", "version")
    return version


def check_servable(version: Version | None) -> None:
    if version and version.state == "retired":
        reason = f"Version {version.number} is retired, and its files are deleted."
        raise ConflictError(reason, "version")


def iterate_lineage(session: Session, deployment: Deployment) -> Iterator[Version]:
    """Yield the live version and its ancestors in `deployment`, excluding version 0."""
    version = session.get(Version, deployment.live_version)
    while version and version.base == deployment.base:
        yield version
        version = session.get(Version, version.parent)


def find_descendants(session: Session, numbers: Collection[int]) -> set[int]:
    """Return `numbers` and every version trained or copied from one. An anchor inherits nothing."""
    descendants = set(numbers)
    derived = select(Version.number, Version.parent).where(Version.anchor != Version.number)
    for number, parent in session.execute(derived.order_by(Version.number)):
        if parent in descendants:
            descendants.add(number)
    return descendants


def stop_serving(
    session: Session, deployment: Deployment, numbers: Collection[int], reason: str
) -> None:
    """Remove the versions `numbers` from `deployment`. `reason` completes "Version 3 ...".

    If one is live, its nearest usable ancestor replaces it, and all ratings become pending.
    """
    if deployment.canary_version in numbers:
        withdraw_canary(session, deployment, f"It {reason}.")
    if deployment.fallback_version in numbers:
        deployment.fallback_version = None
    if deployment.live_version not in numbers:
        return
    replacement_version = _find_replacement_version(session, deployment, numbers)
    # A custom model never falls back to the pretrained one, whose replies are unrestricted.
    if replacement_version or not deployment.is_custom:
        message = f"Version {deployment.live_version} {reason}."
        set_live_version(session, deployment, replacement_version, message)
        mark_all_untrained(session)


def retire_damaged(session: Session, number: int) -> None:
    """Retire version `number`, and if it is an anchor, all versions that use it.

    Otherwise every round and every replica's start would fail on its files.
    """
    version = session.get_one(Version, number)
    numbers = get_versions_by_anchor(session, number) if version.anchor == number else {number}
    stop_serving(session, get_deployment(session, version.base, lock=True), numbers, "is damaged")
    retire_versions(session, numbers)


def retire_versions(session: Session, numbers: Collection[int]) -> None:
    session.execute(update(Version).where(Version.number.in_(numbers)).values(state="retired"))


def list_versions(session: Session, base: str, limit: int, offset: int) -> Sequence[Version]:
    """Return a page of the versions of `base` and of custom models, newest first."""
    query = select(Version).where((Version.base == base) | Version.is_custom)
    return session.scalars(query.order_by(Version.number.desc()).limit(limit).offset(offset)).all()


def count_versions(session: Session, base: str) -> int:
    """Return the number of versions of `base` and of custom models."""
    query = select(func.count(Version.number)).where((Version.base == base) | Version.is_custom)
    return session.scalar(query) or 0


def promote_version(session: Session, model: str, base: str, number: int, reason: str) -> None:
    """Make version `number` of `base` live on the operator's request.

    Only this switches the active kind of deployment. `model` is the configured pretrained model.
    """
    acquire_advisory_lock(session)
    previous = find_active_deployment(session, model)
    previous_lineage = previous and (previous.base, get_live_anchor(session, previous))
    deployment = get_deployment(session, base, lock=True)
    set_live_version(session, deployment, number, reason)
    activate_deployments(session, deployment.kind)
    if previous and previous is not deployment:
        deployment.paused = previous.paused
        if previous.is_custom:  # only a promotion reactivates it, and that names a version
            _clear_served_versions(previous)
    if previous_lineage != (base, get_live_anchor(session, deployment)):
        mark_all_untrained(session)


def find_rollback_target(session: Session, live_version: Version) -> int | None:
    """Return the parent of `live_version` if they share an anchor, or else what it replaced.

    Return None if that would be a pretrained model that was never served.
    """
    parent = session.get(Version, live_version.parent)
    parent_anchor = parent.anchor if parent else 0
    if live_version.number != live_version.anchor and parent_anchor == live_version.anchor:
        return live_version.parent
    releases = select(DeploymentChange).where(
        DeploymentChange.action.in_(["promoted", "rolled_back"])
    )
    version_releases = releases.where(DeploymentChange.version == live_version.number)
    first_release = version_releases.order_by(DeploymentChange.id).limit(1).subquery()
    earlier_releases = releases.where(DeploymentChange.id < first_release.c.id)
    if change := session.scalar(earlier_releases.order_by(DeploymentChange.id.desc()).limit(1)):
        return change.version
    return 0 if session.scalar(select(exists().where(Deployment.kind == "pretrained"))) else None


def is_active_lineage(session: Session, deployment: Deployment, anchor: int) -> bool:
    """Return whether `deployment` is active and its live version descends from `anchor`."""
    return deployment.is_active and get_live_anchor(session, deployment) == anchor


def set_live_version(
    session: Session, deployment: Deployment, number: int, reason: str, *, guarded: bool = False
) -> None:
    """Make version `number` live. If `guarded`, it is rolled back when its ratings drop."""
    check_servable(get_version(session, deployment.base, number))
    if deployment.canary_version not in (None, number):
        withdraw_canary(session, deployment, f"Version {number} went live first.")
    action: ChangeAction = "rolled_back" if number < deployment.live_version else "promoted"
    deployment.fallback_version = deployment.live_version if guarded else None
    deployment.live_version = number
    deployment.live_since = get_current_time()
    _clear_canary(deployment)
    session.add(
        DeploymentChange(base=deployment.base, action=action, version=number, reason=reason)
    )


def start_canary(session: Session, deployment: Deployment, number: int, reason: str) -> None:
    deployment.canary_version = number
    deployment.canary_since = get_current_time()
    session.add(
        DeploymentChange(base=deployment.base, action="canary", version=number, reason=reason)
    )


def withdraw_canary(session: Session, deployment: Deployment, reason: str) -> None:
    number = deployment.canary_version
    _clear_canary(deployment)
    session.add(
        DeploymentChange(base=deployment.base, action="withdrawn", version=number, reason=reason)
    )


def list_changes(
    session: Session, base: str, limit: int, offset: int = 0
) -> Sequence[DeploymentChange]:
    query = select(DeploymentChange).where(DeploymentChange.base == base)
    query = query.order_by(DeploymentChange.id.desc())
    return session.scalars(query.limit(limit).offset(offset)).all()


def _find_replacement_version(
    session: Session, deployment: Deployment, excluded_numbers: Collection[int]
) -> int:
    """Return the live version's nearest ancestor that is neither retired nor excluded, or 0."""
    anchor = get_live_anchor(session, deployment)
    ancestors = list(iterate_lineage(session, deployment))
    same_anchor = [version for version in ancestors if version.anchor == anchor]
    # Ancestors older than the anchor lack the operator's latest data, so they come last.
    for version in [*same_anchor, session.get(Version, anchor), *ancestors]:
        if version and version.state != "retired" and version.number not in excluded_numbers:
            return version.number
    return 0


def _clear_canary(deployment: Deployment) -> None:
    deployment.canary_version = None
    deployment.canary_since = None


def _clear_served_versions(deployment: Deployment) -> None:
    deployment.live_version = 0
    deployment.live_since = get_current_time()
    deployment.fallback_version = None
    _clear_canary(deployment)
