from contextlib import closing

import pytest
from sqlalchemy import select

from app.store import ratings, versions
from app.store.copying import copy_rows
from app.store.database import Database
from app.store.tables import Deployment, Rating, Round, Version
from model.identity import CUSTOM_BASE, BaseIdentity
from tests.support.log import add_ratings

PRETRAINED_BASE = BaseIdentity("model", "revision", "template")
OTHER_BASE = BaseIdentity("other-model", "other-revision", "template")


def add_custom_version(session, **fields):
    versions.register_base(session, PRETRAINED_BASE)
    versions.register_base(session, CUSTOM_BASE)
    session.flush()
    fields |= {"artifact": "", "checksums": {}, "rating_ids": [], "measures": {}}
    session.add(Version(base=CUSTOM_BASE.fingerprint, parent=0, anchor=1, **fields))
    session.flush()


def promote_version(session, base, number):
    versions.promote_version(session, PRETRAINED_BASE.name, base.fingerprint, number, "Test.")


def list_active_models(session):
    return sorted(session.scalars(select(Deployment.model).where(Deployment.is_active)))


def test_promote_version_switches_active_kind(database):
    with database.write() as session:
        add_custom_version(session)
        pretrained = versions.get_deployment(session, PRETRAINED_BASE.fingerprint)
        custom = versions.get_deployment(session, CUSTOM_BASE.fingerprint)
        assert list_active_models(session) == ["model"]

        promote_version(session, CUSTOM_BASE, 1)
        versions.register_base(session, OTHER_BASE)
        assert list_active_models(session) == [CUSTOM_BASE.name]
        assert versions.find_active_deployment(session, "model") is custom
        assert versions.is_active_lineage(session, custom, 1)
        assert not versions.is_active_lineage(session, pretrained, 0)

        promote_version(session, PRETRAINED_BASE, 0)
        assert list_active_models(session) == ["model", "other-model"]
        assert versions.find_active_deployment(session, "model") is pretrained
        assert versions.is_active_lineage(session, pretrained, 0)
        assert not versions.is_active_lineage(session, custom, 1)


@pytest.fixture
def source_database(tmp_path):
    with closing(Database(tmp_path / "source.db")) as source_database:
        source_database.migrate()
        yield source_database


def test_copy_rows_keeps_config_steps_and_activation(database, source_database):
    config = {"training": {"learning_rate": 0.001}}
    steps = [{"kl": 0.5, "entropy": 2.0}]
    with source_database.write() as source:
        add_custom_version(source, training_config=config, seed=2**63 - 1)
        promote_version(source, CUSTOM_BASE, 1)
        source.add(Round(trigger="request", steps=steps))
    with database.write() as target:
        versions.register_base(target, OTHER_BASE)
    with source_database.read() as source, database.write() as target:
        copy_rows(source, target)
    with database.read() as session:
        version = versions.find_version(session, 1)
        assert session.scalar(select(Round.steps)) == steps
        assert list_active_models(session) == [CUSTOM_BASE.name]
    assert (version.training_config, version.seed, version.is_custom) == (config, 2**63 - 1, True)


def test_mark_all_untrained_and_mark_trained_update_pending_flags(database, monkeypatch):
    monkeypatch.setattr(ratings, "_MAX_IDS_PER_STATEMENT", 2)
    add_ratings(database, 0, [(user, 1) for user in "abcde"])
    pending_users = select(Rating.user).where(Rating.unlearned).order_by(Rating.id)
    with database.write() as session:
        ratings.withdraw_ratings(session, Rating.user == "e")
        versions.mark_all_untrained(session)
        assert session.scalars(pending_users).all() == list("abcd")
        ratings.mark_trained(session, [1, 2, 4])
        assert session.scalars(pending_users).all() == ["c"]
