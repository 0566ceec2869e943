"""What the dashboard reads: narrow copies of the log, a word index, and blind comparisons."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

SECONDS = {
    "sqlite": "CAST(strftime('%s', substr({reply}.created_at, 1, 19)) AS INTEGER)",
    "postgresql": "CAST(floor(extract(epoch FROM {reply}.created_at)) AS BIGINT)",
}
WORD_INDEX = {
    "sqlite": ["CREATE VIRTUAL TABLE rating_words USING fts5(words, tokenize=ascii, detail=none)"],
    "postgresql": [
        "CREATE TABLE rating_words (rowid BIGINT PRIMARY KEY, words TSVECTOR NOT NULL)",
        "CREATE INDEX rating_words_index ON rating_words USING gin (words)",
    ],
}

SERVED = "{reply}.learn AND NOT {reply}.imported"
# Each kind has a trigger of its own. With both in one, PostgreSQL plans it anew for every row.
# name: which replies it takes, and when such a reply opens a conversation
OPENS = {
    "conversation_opened": (
        "{reply}.conversation_id IS NOT NULL",
        """NOT EXISTS (
            SELECT 1 FROM replies earlier WHERE earlier.conversation_id = {reply}.conversation_id
            AND earlier.number < {reply}.number
        )""",
    ),
    # Matched as text, since PostgreSQL's JSON functions fail on some escapes. Quotes within a
    # message are escaped, so no message can pass for a role.
    "history_opened": (
        "{reply}.conversation_id IS NULL",
        """CAST({reply}.messages AS TEXT) NOT LIKE '%"role": "user"%"role": "user"%'""",
    ),
}
OPENING = '{reply}.base, {moment}, {reply}.number, {reply}.version, {reply}.control, {reply}."user"'
FACT = """
    {rating}.id, reply.number, {rating}."user", {rating}.score, {rating}.comment IS NOT NULL,
    {rating}.correction IS NOT NULL, reply.base, reply.version, reply.control, reply.learn,
    reply.imported, {moment}, false
"""
# name: which ratings it takes, and the reply that such a rating goes with
RATED = {
    "reply_rated": ("{rating}.reply_id IS NOT NULL", "reply.id = {rating}.reply_id"),
    "conversation_rated": (
        "{rating}.conversation_id IS NOT NULL",
        """reply.number = (
            SELECT coalesce(
                max(CASE WHEN created_at <= {rating}.created_at THEN number END), max(number)
            ) FROM replies WHERE conversation_id = {rating}.conversation_id
        )""",
    ),
}


def upgrade() -> None:
    dialect = op.get_bind().dialect.name
    _create_tables()
    for statement in WORD_INDEX[dialect]:
        op.execute(statement)

    def sql(template: str, reply: str = "reply", rating: str = "rating") -> str:
        moment = SECONDS[dialect].format(reply=reply)
        return template.format(reply=reply, rating=rating, moment=moment)

    def trigger(name: str, event: str, condition: str, statements: str) -> None:
        head = f"CREATE TRIGGER {name} AFTER {event} FOR EACH ROW WHEN ({condition})"
        if dialect == "sqlite":
            op.execute(f"{head} BEGIN {statements}; END")
        else:
            body = f"$$ BEGIN {statements}; RETURN NULL; END $$"
            op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body}")
            op.execute(f"{head} EXECUTE FUNCTION {name}()")

    # The triggers come first. On PostgreSQL they lock out writers, so none slips past the copy.
    erase = "DELETE FROM openings WHERE base = OLD.base AND moment = {moment}"
    erase += " AND reply_number = OLD.number"
    trigger("opening_erased", "DELETE ON replies", sql(SERVED, "OLD"), sql(erase, "OLD"))
    erase = "DELETE FROM rating_facts WHERE rating_id = OLD.id"
    erase += "; DELETE FROM rating_words WHERE rowid = OLD.id"
    trigger("fact_erased", "DELETE ON ratings", "OLD.stands", erase)
    trigger("fact_fell", "UPDATE OF stands ON ratings", "OLD.stands AND NOT NEW.stands", erase)

    for name, (kind, opens) in OPENS.items():
        add, taken = f"INSERT INTO openings SELECT {OPENING}", f"{SERVED} AND {kind}"
        trigger(name, "INSERT ON replies", sql(taken, "NEW"), sql(f"{add} WHERE {opens}", "NEW"))
        op.execute(sql(f"{add} FROM replies reply WHERE {taken} AND {opens}"))
    for name, (kind, subject) in RATED.items():
        add = f"INSERT INTO rating_facts SELECT {FACT} FROM replies reply"
        taken = f"{{rating}}.stands AND {kind}"
        new = sql(taken, rating="NEW"), sql(f"{add} WHERE {subject}", rating="NEW")
        trigger(name, "INSERT ON ratings", *new)
        op.execute(sql(f"{add} JOIN ratings rating ON {subject} WHERE {taken}"))


def _create_tables() -> None:
    op.create_table(
        "openings",
        sa.Column("base", sa.Text(), nullable=False),
        sa.Column("moment", sa.BigInteger(), nullable=False),
        sa.Column("reply_number", sa.BigInteger(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("control", sa.Boolean(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("base", "moment", "reply_number", name=op.f("pk_openings")),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "rating_facts",
        sa.Column("rating_id", SERIAL, autoincrement=False, nullable=False),
        sa.Column("reply_number", sa.BigInteger(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("commented", sa.Boolean(), nullable=False),
        sa.Column("corrected", sa.Boolean(), nullable=False),
        sa.Column("base", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("control", sa.Boolean(), nullable=False),
        sa.Column("learn", sa.Boolean(), nullable=False),
        sa.Column("imported", sa.Boolean(), nullable=False),
        sa.Column("moment", sa.BigInteger(), nullable=False),
        sa.Column("searchable", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("rating_id", name=op.f("pk_rating_facts")),
    )
    op.create_index(
        op.f("ix_rating_facts_searchable_rating_id"), "rating_facts", ["searchable", "rating_id"]
    )
    op.create_table(
        "comparisons",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("base", sa.Text(), nullable=False),
        sa.Column("first_version", sa.Integer(), nullable=False),
        sa.Column("second_version", sa.Integer(), nullable=False),
        sa.Column("choice", sa.Text(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_comparisons")),
    )
