"""Who has used the service, and what each version may have learned, by ids instead of times."""

from hashlib import sha256

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    _create_users()
    _create_learned_corrections()
    _add_high_water_marks()
    op.add_column("versions", sa.Column("taint_reason", sa.Text(), nullable=True))
    op.execute("UPDATE versions SET taint_reason = 'erasure' WHERE state = 'tainted'")
    # A time can't be converted to a version number safely, so old tombstones cover all versions.
    op.add_column(
        "traces", sa.Column("first_version", sa.Integer(), server_default="1", nullable=False)
    )
    op.drop_column("traces", "since")
    op.drop_column("deployments", "erased_at")
    for name in ("taint_count", "last_round_before_taint"):
        op.add_column(
            "deployments", sa.Column(name, sa.Integer(), server_default="0", nullable=False)
        )
    op.execute(
        "UPDATE deployments SET last_round_before_taint ="
        " (SELECT coalesce(max(id), 0) FROM rounds WHERE state IN ('done', 'failed'))"
    )


def _create_users() -> None:
    users = op.create_table(
        "users",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_users")),
        sa.UniqueConstraint("digest", name=op.f("uq_users_digest")),
    )
    connection = op.get_bind()
    names = connection.scalars(
        sa.text(
            'SELECT "user" FROM replies WHERE NOT imported'
            ' UNION SELECT ratings."user" FROM ratings'
            " JOIN replies ON replies.id = ratings.reply_id WHERE NOT replies.imported"
        )
    )
    digests: set[str | None] = {sha256(name.encode()).hexdigest() for name in names}
    digests.update(connection.scalars(sa.text("SELECT digest FROM traces")))
    if connection.scalar(sa.text("SELECT count(erased_at) FROM deployments")):
        digests.add(None)  # an erased user
    op.bulk_insert(users, [{"digest": digest} for digest in digests])


def _create_learned_corrections() -> None:
    """Schema 0007 lists a version's ratings, but not whose corrections it trained on."""
    learned_corrections = op.create_table(
        "learned_corrections",
        sa.Column("rating_id", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["version"], ["versions.number"], name=op.f("fk_learned_corrections_version")
        ),
        sa.PrimaryKeyConstraint("rating_id", "version", name=op.f("pk_learned_corrections")),
    )
    op.create_index(op.f("ix_learned_corrections_status"), "learned_corrections", ["status"])
    query = sa.text("SELECT number, rating_ids, measures FROM versions").columns(measures=sa.JSON)
    for number, packed_ids, measures in op.get_bind().execute(query).all():
        rating_ids = np.frombuffer(packed_ids, "<i8").tolist()
        if rating_ids and measures.get("corrections") != 0:
            rows = [
                {"rating_id": rating_id, "version": number, "status": status}
                for rating_id, status in _infer_corrections(rating_ids).items()
            ]
            op.bulk_insert(learned_corrections, rows)


def _infer_corrections(rating_ids: list[int]) -> dict[int, str]:
    """Map each rating whose correction a version may have learned to its status."""
    query = sa.text(
        'SELECT r.id, r."user", r.review, raters.standing, replies.imported,'
        " EXISTS (SELECT 1 FROM ratings later WHERE later.reply_id = r.reply_id"
        '  AND later."user" = r."user" AND later.correction = r.correction'
        "  AND later.stands AND later.review = 'approved') AS approved_later"
        ' FROM ratings r LEFT JOIN raters ON raters."user" = r."user"'
        " LEFT JOIN replies ON replies.id = r.reply_id WHERE r.id IN :ids"
    ).bindparams(sa.bindparam("ids", rating_ids, expanding=True))
    ratings = op.get_bind().execute(query).all()
    # Unreviewed corrections were trained on only while there was a single rater.
    had_one_rater = len({rating.user for rating in ratings if not rating.imported}) <= 1
    corrections = {}
    for rating in ratings:
        if rating.review is None:
            continue
        is_trusted = rating.review == "pending" and rating.standing == "trusted"
        if rating.review == "approved" or rating.approved_later or is_trusted:
            corrections[rating.id] = "reviewed"
        elif had_one_rater and not rating.imported:
            corrections[rating.id] = "unreviewed"
    deleted_ids = set(rating_ids) - {rating.id for rating in ratings}
    if had_one_rater and deleted_ids:  # any of them may have been an unreviewed correction
        corrections[min(deleted_ids)] = "unreviewed"
    return corrections


def _add_high_water_marks() -> None:
    """A version predates the first reply that it or a later version served, and all later rows."""
    for name in ("last_reply_number", "last_rating_id"):
        op.add_column(
            "versions", sa.Column(name, sa.BigInteger(), server_default="0", nullable=False)
        )
    connection = op.get_bind()
    for column, highest_id, first_ids_by_version in (
        (
            "last_reply_number",
            "SELECT coalesce(max(number), 0) FROM replies",
            "SELECT version, min(number) FROM replies WHERE NOT imported GROUP BY version",
        ),
        (
            "last_rating_id",
            "SELECT coalesce(max(id), 0) FROM ratings",
            "SELECT version, min(ratings.id) FROM ratings"
            " JOIN replies ON replies.id = ratings.reply_id WHERE NOT imported GROUP BY version",
        ),
    ):
        mark = connection.execute(sa.text(highest_id)).scalar_one()
        rows = connection.execute(sa.text(first_ids_by_version))
        first_ids = {row[0]: row[1] for row in rows}
        numbers = connection.scalars(sa.text("SELECT number FROM versions ORDER BY number DESC"))
        for number in numbers.all():
            mark = min(mark, first_ids.get(number, mark + 1) - 1)
            statement = sa.text(f"UPDATE versions SET {column} = :mark WHERE number = :number")
            connection.execute(statement, {"mark": mark, "number": number})
