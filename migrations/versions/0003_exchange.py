"""Imported replies, demonstrations, frontends' own ids, and the progress of a round."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column(
        "replies", sa.Column("imported", sa.Boolean(), server_default=sa.false(), nullable=False)
    )
    op.add_column("replies", sa.Column("frontend_id", sa.Text(), nullable=True))
    named = sa.text("frontend_id IS NOT NULL")
    op.create_index(
        "ix_replies_frontend_id",
        "replies",
        ["frontend_id"],
        sqlite_where=named,
        postgresql_where=named,
    )
    op.create_table(
        "demonstrations",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("messages", sa.JSON(), nullable=False),
        sa.Column("unlearned", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_demonstrations")),
    )
    op.create_index(op.f("ix_demonstrations_unlearned"), "demonstrations", ["unlearned"])
    op.add_column("rounds", sa.Column("stage", sa.Text(), nullable=True))
    op.add_column("rounds", sa.Column("progress", sa.Double(), nullable=True))
