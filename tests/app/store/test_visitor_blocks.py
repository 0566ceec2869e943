"""An address block covers implicit feedback, under the same rule as ratings."""

from app.api.visitor_tokens import VisitorTokens
from app.store import raters, screenings
from app.store.screenings import Screening
from tests.support.log import add_reply

ADDRESS = "203.0.113.1"


def add_complaint(session, user):
    number = add_reply(session, user).number
    fields = {"version": 0, "base": "base", "moment": 0, "digest": 0, "signal": "frustration"}
    session.add(Screening(reply_number=number, user=user, opens=True, regenerated=False, **fields))
    return number


def test_list_implicit_negatives_excludes_identities_issued_after_a_block(database):
    tokens = VisitorTokens("a signing key for tests", database)

    def set_status(user, status):
        with database.write() as session:
            raters.set_rater_status(session, user, status)

    def list_complaining_users():
        with database.read() as session:
            return {users[number] for number in screenings.list_implicit_negatives(session, 0, 9)}

    blocked, earlier = (tokens.issue_token(ADDRESS).name for _ in range(2))
    set_status(blocked, "blocked")
    later, trusted = (tokens.issue_token(ADDRESS).name for _ in range(2))
    elsewhere = tokens.issue_token("203.0.113.2").name
    set_status(trusted, "trusted")
    with database.write() as session:
        names = blocked, earlier, later, trusted, elsewhere
        users = {add_complaint(session, name): name for name in names}
    assert list_complaining_users() == {earlier, trusted, elsewhere}
    set_status(blocked, "ordinary")
    assert list_complaining_users() == set(names)
