"""A narrow copy of the served replies, and a word index of their text."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

SECONDS = {
    "sqlite": "CAST(strftime('%s', substr({reply}.created_at, 1, 19)) AS INTEGER)",
    "postgresql": "CAST(floor(extract(epoch FROM {reply}.created_at)) AS BIGINT)",
}
WORD_INDEX = {
    "sqlite": ["CREATE VIRTUAL TABLE reply_words USING fts5(words, tokenize=ascii, detail=none)"],
    "postgresql": [
        "CREATE TABLE reply_words (rowid BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)",
        "CREATE INDEX reply_words_index ON reply_words USING gin (words)",
    ],
}
# A reply from before `source` was logged came from a rule if it has a script.
INSERT_FACT = """
    INSERT INTO reply_facts
        (reply_number, conversation_id, "user", source, learn, moment, searchable)
    SELECT {reply}.number, {reply}.conversation_id, {reply}."user",
        coalesce({reply}.source, CASE WHEN {reply}.script IS NULL THEN 'generated' ELSE 'rule' END),
        {reply}.learn, {moment}, false
"""
DELETE_FACT = """
    DELETE FROM reply_facts WHERE reply_number = OLD.number;
    DELETE FROM reply_words WHERE rowid = OLD.number
"""


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    _create_table()
    for statement in WORD_INDEX[dialect]:
        op.execute(statement)

    def format_insert(reply: str) -> str:
        return INSERT_FACT.format(reply=reply, moment=SECONDS[dialect].format(reply=reply))

    # The triggers come first. On PostgreSQL they block writers, so the copy misses no row.
    _create_trigger("reply_fact_inserted", "INSERT", "NOT NEW.imported", format_insert("NEW"))
    _create_trigger("reply_fact_deleted", "DELETE", "NOT OLD.imported", DELETE_FACT)
    op.execute(f"{format_insert('reply')} FROM replies reply WHERE NOT reply.imported")


def _create_table() -> None:
    op.create_table(
        "reply_facts",
        sa.Column("reply_number", SERIAL, autoincrement=False, nullable=False),
        sa.Column("conversation_id", sa.Text(), nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("learn", sa.Boolean(), nullable=False),
        sa.Column("moment", sa.BigInteger(), nullable=False),
        sa.Column("item_id", sa.Text(), nullable=True),
        sa.Column("searchable", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("reply_number", name=op.f("pk_reply_facts")),
    )
    for columns in (
        ["learn", "moment", "source", "user"],
        ["item_id", "moment"],
        ["searchable", "reply_number"],
    ):
        op.create_index(op.f(f"ix_reply_facts_{'_'.join(columns)}"), "reply_facts", columns)


def _create_trigger(name: str, event: str, condition: str, statements: str) -> None:
    head = f"CREATE TRIGGER {name} AFTER {event} ON replies FOR EACH ROW WHEN ({condition})"
    if op.get_bind().dialect.name == "sqlite":
        op.execute(f"{head} BEGIN {statements}; END")
    else:
        body = f"$$ BEGIN {statements}; RETURN NULL; END $$"
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body}")
        op.execute(f"{head} EXECUTE FUNCTION {name}()")
