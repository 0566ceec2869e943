"""The commands that work over HTTP, against a running service."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select
from typer.testing import CliRunner

from app.cli.main import cli
from app.store import rounds
from app.store.tables import Rating, Reply
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow  # each test starts a service

CHECKS = [{"name": "drift", "passed": False, "detail": "7.1 is over 6.5"}]
UNSAFE_TEXT = "[bold]x[/bold]\x1b[2J\x9b\r\u202e"
ESCAPED_TEXT = r"[bold]x[/bold]\x1b[2J\x9b\r\u202e"


@pytest.fixture
def service(start_service):
    return start_service()


@pytest.fixture
def run_cli(service):
    def run_cli(*arguments, stdin=None, exit_code=0, **variables):
        defaults = {
            "RAPPORT_URL": service.url,
            "RAPPORT_DATA_DIR": service.services.settings.data_dir,
        }
        env = {name: str(value) for name, value in (defaults | variables).items()}
        result = CliRunner().invoke(cli, arguments, stdin, env, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run_cli


def run_with_fake_worker(service, command, finish_round):
    """Run a command that waits for a round, and end that round as a worker would."""

    def claim_and_finish():
        with service.services.database.write() as session:
            if round_ := rounds.claim_round(session):
                finish_round(round_)
            return round_

    with ThreadPoolExecutor(1) as pool:
        worker = pool.submit(wait_until, claim_and_finish, "a round to be requested")
        return command(), worker.result()


def reject_round(round_):
    round_.checks = CHECKS
    rounds.finish_round(round_, "rejected", "It drifted.")


def test_chat_rates_corrects_regenerates_and_resets(service, run_cli):
    lines = ["/up", "one", "/up nice", "two", "/down", "/regenerate", "/correct So.", "/new", "//x"]
    assert "There is no reply yet." in run_cli("chat", "--user", "ann", stdin="\n".join(lines))
    with service.services.database.read() as session:
        replies = session.scalars(select(Reply).order_by(Reply.number)).all()
        ratings = session.scalars(select(Rating).order_by(Rating.id)).all()
    assert [
        [message.content for message in reply.history if message.role == "user"]
        for reply in replies
    ] == [
        ["one"],
        ["one", "two"],
        ["one", "two"],
        ["/x"],
    ]
    assert [
        (row.reply_id, row.user, row.score, row.comment, row.correction) for row in ratings
    ] == [
        (replies[0].id, "ann", 1, "nice", None),
        (replies[1].id, "ann", -1, None, None),
        (replies[2].id, "ann", -1, None, "So."),
    ]


def test_chat_script_stops_at_an_error(service, run_cli):
    assert "the limit is" in run_cli("chat", stdin=f"one\n{'~' * 5000}\n/up", exit_code=1)
    assert service.count_rows(Rating) == 0


def test_commands_escape_control_characters(service, run_cli, fake_sampler):
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply("a\x1b[2Jb")
    assert run_cli("chat", stdin="hi") == "a\\x1b[2Jb\n"
    user = "[red]\x9b"
    reply = service.send_chat(UNSAFE_TEXT, user=user)
    service.send_rating(reply_id=reply["id"], user=user, score=-1, correction="fine\nID  99")
    output = run_cli("corrections")
    assert ESCAPED_TEXT in output
    assert output.count("\nID") == 0
    assert r"[red]\x9b" in run_cli("raters")


def test_versions_promote_and_rollback(service, run_cli):
    service.add_version(1)
    service.add_version(2, parent=1)
    assert run_cli("promote", "2") == "Version 2 is live.\n"
    assert run_cli("rollback") == "Version 1 is live.\n"
    rows = [line.split() for line in run_cli("versions").splitlines()[1:]]
    assert [(row[0], row[-1] == "live") for row in rows] == [
        ("2", False),
        ("1", True),
        ("0", False),
    ]
    assert "Live version 1 " in " ".join(run_cli("status").split())
    assert run_cli("promote", "9", exit_code=1) == "There is no version 9.\n"


def test_pause_and_resume(service, run_cli):
    run_cli("pause")
    assert service.get_status()["paused"]
    run_cli("resume")
    assert not service.get_status()["paused"]


def test_round_waits_and_prints_the_checks(service, run_cli):
    output, round_ = run_with_fake_worker(
        service, lambda: run_cli("round", "--rebuild"), reject_round
    )
    assert round_.trigger == "rebuild"
    assert "drift FAIL 7.1 is over 6.5 Round 1: rejected. It drifted." in " ".join(output.split())


def test_round_failure_exits_with_1(service, run_cli):
    output, _ = run_with_fake_worker(
        service,
        lambda: run_cli("round", exit_code=1),
        lambda round_: rounds.fail_round(round_, "No memory."),
    )
    assert "Round 1: failed. No memory." in output


def test_block_unblock_and_trust(service, run_cli):
    def get_rater_row():
        return run_cli("raters").splitlines()[1].split()

    service.send_rating(reply_id=service.send_chat()["id"], user="ann", score=1)
    output, round_ = run_with_fake_worker(
        service, lambda: run_cli("block", "ann", "--rebuild", exit_code=1), reject_round
    )
    assert "withdrew 1 rating." in output
    assert (round_.trigger, get_rater_row()) == ("rebuild", ["0", "-", "blocked", "ann"])
    for command, expected in (("unblock", "ordinary"), ("trust", "trusted")):
        run_cli(command, "ann")
        assert get_rater_row()[2] == expected


@pytest.mark.parametrize(("command", "review"), [("approve", "approved"), ("refuse", "refused")])
def test_approve_and_refuse_review_a_correction(service, run_cli, command, review):
    rating = service.send_rating(reply_id=service.send_chat()["id"], score=-1, correction="Better.")
    assert run_cli("corrections").split()[:2] == ["ID", str(rating["id"])]
    run_cli(command, str(rating["id"]))
    assert run_cli("corrections") == "No correction is waiting for review.\n"
    with service.services.database.read() as session:
        assert session.get(Rating, rating["id"]).review == review


def test_find_admin_key_is_not_sent_to_another_host(run_cli, monkeypatch):
    authorization_headers = []

    def record_request(_, request):
        authorization_headers.append(request.headers.get("Authorization"))
        raise SystemExit(9)

    monkeypatch.setattr("httpx.HTTPTransport.handle_request", record_request)
    for url in ("https://chat.example", "http://127.0.0.1@chat.example"):
        assert "Set RAPPORT_ADMIN_KEY" in run_cli("status", "--url", url, exit_code=1)
    run_cli("chat", "--url", "https://chat.example", exit_code=9)
    run_cli("status", "--url", "https://chat.example", exit_code=9, RAPPORT_ADMIN_KEY="theirs")
    assert authorization_headers == [None, "Bearer theirs"]


def test_status_connection_errors_print_one_line(run_cli, tmp_path):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        cases = [
            (
                {"RAPPORT_URL": f"http://127.0.0.1:{unused_socket.getsockname()[1]}"},
                "rapport serve",
            ),
            ({"RAPPORT_URL": "localhost:8000"}, "not an HTTP URL"),
            ({"RAPPORT_ADMIN_KEY": "wrong"}, "Set RAPPORT_ADMIN_KEY"),
            ({"RAPPORT_DATA_DIR": tmp_path / "empty"}, "RAPPORT_DATA_DIR"),
        ]
        for variables, advice in cases:
            (line,) = run_cli("status", exit_code=1, **variables).splitlines()
            assert advice in line
