"""Counts of replies and ratings, kept by triggers, so that reading them takes no scan."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

# name: event, table, condition, and the row to append
TRIGGERS = {
    "reply_added": ("INSERT", "replies", "true", "NULL, 1"),
    "reply_erased": ("DELETE", "replies", "true", "NULL, -1"),
    "rating_added": ("INSERT", "ratings", "NEW.stands", 'NEW."user", 1'),
    "rating_erased": ("DELETE", "ratings", "OLD.stands", 'OLD."user", -1'),
    "rating_fell": (
        "UPDATE OF stands",
        "ratings",
        "OLD.stands AND NOT NEW.stands",
        'OLD."user", -1',
    ),
}


def upgrade() -> None:
    op.create_table(
        "tally_changes",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("rater", sa.Text(), nullable=True),
        sa.Column("amount", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_tally_changes")),
    )
    op.create_table(
        "totals",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("replies", sa.BigInteger(), nullable=False),
        sa.Column("ratings", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_totals")),
    )
    op.create_table(
        "rater_tallies",
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("ratings", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("user", name=op.f("pk_rater_tallies")),
    )
    op.create_index(op.f("ix_rater_tallies_ratings_user"), "rater_tallies", ["ratings", "user"])
    # The triggers come first. On PostgreSQL they lock out writers, so none slips past the count.
    for name, (event, table, condition, row) in TRIGGERS.items():
        action = f"BEGIN INSERT INTO tally_changes (rater, amount) VALUES ({row});"
        trigger = f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW WHEN ({condition})"
        if op.get_bind().dialect.name == "sqlite":
            op.execute(f"{trigger} {action} END")
        else:
            body = f"$$ {action} RETURN NULL; END $$"
            op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body}")
            op.execute(f"{trigger} EXECUTE FUNCTION {name}()")
    op.execute(
        "INSERT INTO totals VALUES "
        "(1, (SELECT count(*) FROM replies), (SELECT count(*) FROM ratings WHERE stands))"
    )
    op.execute(
        "INSERT INTO rater_tallies "
        'SELECT "user", count(*) FROM ratings WHERE stands GROUP BY "user"'
    )
