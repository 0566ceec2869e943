"""Schema 0008 infers, from ids alone, what the versions of an older database learned."""

import json
from hashlib import sha256

import numpy as np
import pytest
from sqlalchemy import select, text

from app.store import erasure, learned_corrections, users
from app.store.database import Database
from app.store.tables import Deployment, Version

# One timestamp for every row, so that no order can be read from the clock.
TIME = "'2026-01-01 00:00:00'"


@pytest.fixture
def old_database(database_url):
    database = Database(database_url)
    database.migrate("0007")
    execute_sql(
        database,
        "INSERT INTO deployments (base, model, revision, template_hash, live_version, live_since,"
        f" paused, created_at) VALUES ('base', 'model', '', '', 0, {TIME}, false, {TIME})",
    )
    yield database
    database.close()


def execute_sql(database, statement, **values):
    with database.write() as session:
        session.execute(text(statement), values)


def insert_reply(database, number, user, version):
    execute_sql(
        database,
        'INSERT INTO replies (number, id, "user", superseded, learn, base, version, control,'
        " messages, text, finish_reason, sampling, prompt_ids, token_ids, policy_logprobs,"
        " sampler_logprobs, created_at) VALUES (:number, :id, :user, false, true, 'base', :version,"
        f" false, '[]', 'hi', 'stop', '{{}}', :empty, :empty, :empty, :empty, {TIME})",
        number=number,
        id=f"reply-{number}",
        user=user,
        version=version,
        empty=b"",
    )


def insert_rated_version(database, number, user, review=None):
    """Version `number - 1` answers `user`, and version `number` trains on their rating."""
    insert_reply(database, number, user, number - 1)
    execute_sql(
        database,
        'INSERT INTO ratings (id, reply_id, "user", score, correction, review, stands, teaches,'
        " unlearned, created_at) VALUES (:number, :reply_id, :user, -1, :correction, :review,"
        f" true, true, false, {TIME})",
        number=number,
        reply_id=f"reply-{number}",
        user=user,
        correction=review and "Your number is 555-0142.",
        review=review,
    )
    execute_sql(
        database,
        "INSERT INTO versions (number, base, parent, anchor, artifact, checksums, rating_ids,"
        " measures, created_at, state) VALUES (:number, 'base', :parent, 0, '', '{}', :rating_ids,"
        f" :measures, {TIME}, 'kept')",
        number=number,
        parent=number - 1,
        rating_ids=np.array([number], "<i8").tobytes(),
        measures=json.dumps({"corrections": int(bool(review))}),
    )
    execute_sql(database, "UPDATE deployments SET live_version = :number", number=number)


def get_live_version_after_request(database, user):
    with database.write() as session:
        users.register_user(session, user)
        learned_corrections.revoke_unreviewed(session)
        return session.scalar(select(Deployment.live_version))


@pytest.mark.parametrize(("user", "expected"), [("ann", [1, 2, 3]), ("bob", [2, 3]), ("cat", [])])
def test_upgrade_orders_versions_by_ids(old_database, user, expected):
    for number, rater in enumerate(["ann", "bob", "ann"], 1):
        insert_rated_version(old_database, number, rater)
    insert_reply(old_database, 4, "cat", 3)
    old_database.migrate()
    with old_database.write() as session:
        assert erasure.erase_user(session, user, "base").versions == expected


def test_upgrade_makes_an_old_tombstone_cover_every_version(old_database):
    insert_rated_version(old_database, 1, "ann")
    digest = sha256(b"bob").hexdigest()
    execute_sql(old_database, "INSERT INTO traces VALUES (:digest, '2030-01-01')", digest=digest)
    old_database.migrate()
    with old_database.write() as session:
        assert users.has_multiple_users(session)
        assert erasure.erase_user(session, "bob", "base").versions == [1]


@pytest.mark.parametrize(
    ("review", "is_deleted", "expected"),
    [("pending", False, 1), ("pending", True, 1), ("approved", False, 3), (None, True, 3)],
)
def test_upgrade_finds_unreviewed_corrections(old_database, review, is_deleted, expected):
    for number, version_review in enumerate([None, review, None], 1):
        insert_rated_version(old_database, number, "ann", version_review)
    if is_deleted:
        execute_sql(old_database, "DELETE FROM replies WHERE number = 2")
    old_database.migrate()
    assert get_live_version_after_request(old_database, "ann") == 3
    assert get_live_version_after_request(old_database, "bob") == expected


@pytest.mark.parametrize("second_user", ["chatted", "erased"])
def test_upgrade_counts_an_earlier_second_user(old_database, second_user):
    insert_rated_version(old_database, 1, "ann", "pending")
    if second_user == "chatted":
        insert_reply(old_database, 2, "bob", 1)
    else:
        execute_sql(old_database, f"UPDATE deployments SET erased_at = {TIME}")
    old_database.migrate()
    assert get_live_version_after_request(old_database, "ann") == 0
    with old_database.read() as session:
        assert session.scalar(select(Version.state)) == "kept"
