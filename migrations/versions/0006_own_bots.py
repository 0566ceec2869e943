"""Replies that a rule gave, and the passages that a reply was grounded in."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("replies", sa.Column("script", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("replies", sa.Column("passages", sa.JSON(none_as_null=True), nullable=True))
