"""Imports that can be undone by id, and the state of the fetch from Open WebUI."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"

IMPORTED_TABLES = (
    "conversations",
    "replies",
    "ratings",
    "demonstrations",
    "documents",
    "knowledge_items",
)


def upgrade() -> None:
    op.create_table(
        "imports",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("added_counts", sa.JSON()),
        sa.Column("last_version", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("undone_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_imports")),
        sqlite_autoincrement=True,
    )
    for table in IMPORTED_TABLES:
        op.add_column(table, sa.Column("import_id", sa.Integer()))
    op.create_table(
        "feedback_links",
        sa.Column("feedback_id", sa.Text(), nullable=False),
        sa.Column("rating_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.ForeignKeyConstraint(
            ["rating_id"],
            ["ratings.id"],
            name=op.f("fk_feedback_links_rating_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("feedback_id", name=op.f("pk_feedback_links")),
    )
    op.create_index(op.f("ix_feedback_links_rating_id"), "feedback_links", ["rating_id"])
    op.create_table(
        "sync_errors",
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("source", name=op.f("pk_sync_errors")),
    )
