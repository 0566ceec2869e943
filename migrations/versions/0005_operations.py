"""Leases on rounds, the retirement of versions, and what erasure needs."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("rounds", sa.Column("holder", sa.Text(), nullable=True))
    op.add_column("rounds", sa.Column("leased_until", sa.DateTime(timezone=True), nullable=True))
    op.add_column("deployments", sa.Column("erased_at", sa.DateTime(timezone=True), nullable=True))
    # The default is for the versions that exist: they were stored with no word of pruning.
    op.add_column(
        "versions", sa.Column("state", sa.Text(), server_default="pinned", nullable=False)
    )
    op.create_table(
        "traces",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("since", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_traces")),
    )
