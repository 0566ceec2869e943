"""Expiry and revocation of visitors' tokens."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    table = op.create_table(
        "visitor_tokens",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("last_used_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_visitor_tokens")),
    )
    op.create_index(op.f("ix_visitor_tokens_last_used_at"), "visitor_tokens", ["last_used_at"])
    # Existing tokens carry no issue time, so their lifetime is counted from this row.
    row = {"digest": "upgrade", "last_used_at": datetime.now(UTC), "revoked": False}
    op.bulk_insert(table, [row])
