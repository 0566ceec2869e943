"""Topics and fixes."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("knowledge_items", sa.Column("target_id", sa.Text(), nullable=True))
    op.create_table(
        "topic_questions",
        sa.Column("reply_number", SERIAL, autoincrement=False, nullable=False),
        sa.Column("reply_id", sa.Text(), nullable=False),
        sa.Column("conversation_id", sa.Text(), nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("moment", sa.BigInteger(), nullable=False),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("confidence", sa.Double(), nullable=True),
        sa.Column("item_id", sa.Text(), nullable=True),
        sa.Column("topic_id", sa.BigInteger(), nullable=True),
        sa.Column("centrality", sa.Double(), nullable=False),
        sa.Column("best_item_id", sa.Text(), nullable=True),
        sa.Column("best_score", sa.Double(), nullable=True),
        sa.Column("replayed_change_count", sa.BigInteger(), nullable=True),
        sa.Column("resolved_by", sa.Text(), nullable=True),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("encoder_name", sa.Text(), nullable=False),
        sa.Column("embedding", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["reply_number"],
            ["replies.number"],
            name=op.f("fk_topic_questions_reply_number"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("reply_number", name=op.f("pk_topic_questions")),
    )
    op.create_table(
        "fixes",
        sa.Column("item_number", SERIAL, autoincrement=False, nullable=False),
        sa.Column("caught_count", sa.Integer(), nullable=False),
        sa.Column("authors", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["item_number"],
            ["knowledge_items.number"],
            name=op.f("fk_fixes_item_number"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("item_number", name=op.f("pk_fixes")),
    )
