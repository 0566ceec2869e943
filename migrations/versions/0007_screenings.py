"""What the worker finds in each new exchange: abuse, and unspoken feedback."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "screenings",
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("reply_number", sa.BigInteger(), nullable=False),
        sa.Column("base", sa.Text(), nullable=False),
        sa.Column("moment", sa.BigInteger(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("opens", sa.Boolean(), nullable=False),
        sa.Column("regenerated", sa.Boolean(), nullable=False),
        sa.Column("abusive_message", sa.Boolean(), nullable=True),
        sa.Column("abusive_reply", sa.Boolean(), nullable=True),
        sa.Column("signal", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["reply_number"],
            ["replies.number"],
            name=op.f("fk_screenings_reply_number"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("version", "reply_number", name=op.f("pk_screenings")),
        sqlite_with_rowid=False,
    )
    op.create_index(op.f("ix_screenings_reply_number"), "screenings", ["reply_number"])
    op.create_index(op.f("ix_screenings_digest"), "screenings", ["digest"])
