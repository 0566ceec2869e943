"""Deployment kinds, versions' training configs, per-step metrics, and browser sessions."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column(
        "deployments", sa.Column("kind", sa.Text(), server_default="pretrained", nullable=False)
    )
    op.add_column(
        "deployments",
        sa.Column("is_active", sa.Boolean(), server_default=sa.true(), nullable=False),
    )
    # Up to schema 0009, the base 'own-bots' identifies custom models, and its version 0 means off.
    op.execute(
        "UPDATE deployments SET kind = 'custom', is_active = (live_version <> 0)"
        " WHERE base = 'own-bots'"
    )
    op.execute(
        "UPDATE deployments SET is_active = false WHERE kind = 'pretrained'"
        " AND EXISTS (SELECT 1 FROM deployments WHERE kind = 'custom' AND is_active)"
    )
    op.add_column(
        "versions", sa.Column("training_config", sa.JSON(none_as_null=True), nullable=True)
    )
    op.add_column("versions", sa.Column("seed", sa.BigInteger(), nullable=True))
    op.add_column("rounds", sa.Column("steps", sa.JSON(), server_default="[]", nullable=False))
    op.create_table(
        "browser_sessions",
        sa.Column("tag", sa.Text(), nullable=False),
        sa.Column("is_signed_in", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("tag", name=op.f("pk_browser_sessions")),
    )
