"""The knowledge base, and each reply's source, citations and selector decision."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# name: event, table, condition. A change to a document's items updates the document's row.
TRIGGERS = {
    "document_inserted": ("INSERT", "documents", "NEW.state = 'live'"),
    "document_updated": ("UPDATE", "documents", "'live' IN (OLD.state, NEW.state)"),
    "document_deleted": ("DELETE", "documents", "OLD.state = 'live'"),
    "answer_inserted": ("INSERT", "knowledge_items", "NEW.document_number IS NULL"),
    "answer_updated": ("UPDATE OF revision", "knowledge_items", "NEW.document_number IS NULL"),
    "answer_deleted": ("DELETE", "knowledge_items", "OLD.document_number IS NULL"),
}


def upgrade() -> None:
    op.add_column("replies", sa.Column("source", sa.Text(), nullable=True))
    op.add_column("replies", sa.Column("confidence", sa.Double(), nullable=True))
    op.add_column("replies", sa.Column("citations", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("replies", sa.Column("decision", sa.JSON(none_as_null=True), nullable=True))
    op.add_column("ratings", sa.Column("question", sa.Text(), nullable=True))
    _create_documents()
    _create_items()
    op.create_table(
        "knowledge_state",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("change_count", sa.BigInteger(), nullable=False),
        sa.Column("encoder_name", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_knowledge_state")),
    )
    op.execute("INSERT INTO knowledge_state (id, change_count) VALUES (1, 0)")
    _create_triggers()


def _create_documents() -> None:
    op.create_table(
        "documents",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("source_path", sa.Text(), nullable=True),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("item_count", sa.Integer(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_documents")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_documents_state"), "documents", ["state"])
    is_live = sa.text("state = 'live'")
    op.create_index(
        "uq_documents_id",
        "documents",
        ["id"],
        unique=True,
        sqlite_where=is_live,
        postgresql_where=is_live,
    )


def _create_items() -> None:
    op.create_table(
        "knowledge_items",
        sa.Column("number", SERIAL, nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("document_number", SERIAL, nullable=True),
        sa.Column("rating_id", SERIAL, nullable=True),
        sa.Column("author_digest", sa.Text(), nullable=True),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("questions", sa.JSON(), nullable=False),
        sa.Column("url", sa.Text(), nullable=True),
        sa.Column("page", sa.Integer(), nullable=True),
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("encoder_name", sa.Text(), nullable=True),
        sa.Column("embeddings", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["document_number"],
            ["documents.number"],
            name=op.f("fk_knowledge_items_document_number"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["rating_id"],
            ["ratings.id"],
            name=op.f("fk_knowledge_items_rating_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_knowledge_items")),
        sa.UniqueConstraint("rating_id", name=op.f("uq_knowledge_items_rating_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        op.f("ix_knowledge_items_document_number"), "knowledge_items", ["document_number"]
    )
    op.create_index(op.f("ix_knowledge_items_author_digest"), "knowledge_items", ["author_digest"])
    op.create_index(op.f("ix_knowledge_items_id"), "knowledge_items", ["id"])


def _create_triggers() -> None:
    action = "BEGIN UPDATE knowledge_state SET change_count = change_count + 1;"
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    if not is_sqlite:
        op.execute(
            "CREATE FUNCTION count_knowledge_change() RETURNS trigger LANGUAGE plpgsql"
            f" AS $$ {action} RETURN NULL; END $$"
        )
    for name, (event, table, condition) in TRIGGERS.items():
        trigger = f"TRIGGER {name} AFTER {event} ON {table}"
        scope = f"FOR EACH ROW WHEN ({condition})"
        if is_sqlite:
            op.execute(f"CREATE {trigger} {scope} {action} END")
        else:
            # Deferred, so the counter's row lock is a transaction's last, and causes no deadlock.
            op.execute(
                f"CREATE CONSTRAINT {trigger} DEFERRABLE INITIALLY DEFERRED {scope}"
                " EXECUTE FUNCTION count_knowledge_change()"
            )
