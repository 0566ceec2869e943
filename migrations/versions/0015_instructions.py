"""The instruction policy's choice for each reply."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("replies", sa.Column("instructions", sa.JSON(none_as_null=True), nullable=True))
