"""The status lists the gate cases that the live version fails."""

from typer.testing import CliRunner

from app.cli.main import cli
from model.evaluation.cases import check_cases
from model.evaluation.gate_case import GateCase

CASES = [GateCase("Refunds?", ("30 days",)), GateCase("Hours?", ("nine",))]


def test_get_status_lists_failing_cases_of_live_version(bot, training):
    def run_round(replies, parent_replies):
        training.checks = [check_cases(CASES, replies, parent_replies)]
        bot.add_rated_reply()
        return bot.run_round()["outcome"], bot.get_status("failing_cases")

    assert bot.get_status("failing_cases") == []
    assert run_round(["no", "no"], ["no", "nine"]) == ("rejected", ["Refunds?"])
    assert run_round(["30 days", "no"], ["no", "no"]) == ("promoted", ["Hours?"])
    assert bot.run_round()["outcome"] == "skipped"
    assert run_round(["30 days", "nine"], ["30 days", "no"]) == ("promoted", [])

    bot.post_admin("rollback")
    variables = {
        "RAPPORT_URL": bot.service.url,
        "RAPPORT_ADMIN_KEY": bot.service.services.admin_key,
    }
    output = CliRunner().invoke(cli, ["status"], env=variables).output
    (line,) = (line for line in output.splitlines() if line.startswith("Failing cases"))
    assert line.endswith(" 'Hours?'")
