import json

import pytest

from tests.support.postgresql import create_scratch_database, simulate_outage
from tests.support.waiting import wait_until


def test_get_metrics_reports_live_version(service):
    number, _ = service.add_version(1)
    service.promote_version(number)
    assert f"rapport_live_version {number}.0" in service.http.get("/metrics").text


@pytest.mark.slow
def test_check_readiness_during_database_outage(start_service, monkeypatch):
    monkeypatch.setattr("app.store.readiness.RESULT_TTL_SECONDS", 0)
    with create_scratch_database() as url:
        service = start_service(database_url=url)
        with simulate_outage(url):
            assert service.http.get("/healthz").status_code == 200
            assert service.http.get("/readyz").status_code == 503
            rejected_response = service.http.post("/v1/chat", json={"message": "hi"})
            assert (rejected_response.status_code, "Retry-After" in rejected_response.headers) == (
                503,
                True,
            )
        service.send_rating(reply_id=service.send_chat()["id"], score=1)
        assert service.get_status()["replies"] == 1


@pytest.mark.slow
def test_get_metrics_shows_approval_only_to_admin(bot):
    for score in (1, 1, 1, -1):
        reply_id = bot.add_rated_reply(score)
    bot.run_round()
    bot.service.http.delete(f"/v1/ratings/{reply_id}-unknown")
    public_metrics, admin_metrics = (
        http.get("/metrics").text for http in (bot.service.http, bot.service.admin)
    )
    assert 'rapport_request_seconds_count{route="/v1/chat",status="200"} 4.0' in public_metrics
    assert 'route="/v1/ratings/{reply_id}",status="404"' in public_metrics
    assert "approval" not in public_metrics
    assert 'rapport_approval{version="0"} 0.75' in admin_metrics
    assert 'rapport_rounds_total{outcome="promoted"} 1.0' in admin_metrics


@pytest.mark.slow
def test_json_log_has_request_id_and_no_user_data(start_server):
    server = start_server(RAPPORT_LOG_FORMAT="json", RAPPORT_ADMIN_KEY="a-secret-key")
    body = {"message": "a-secret-message", "user": "a-secret-user", "max_tokens": 1}
    server.admin.post("/v1/chat", json=body, headers={"X-Request-Id": "from-the-proxy"})
    other_response = server.admin.get("/v1/conversations/a-secret-id?user=a-secret-user")
    wait_until(lambda: other_response.headers["X-Request-Id"] in server.log, "the request's line")
    lines = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    (line,) = (record for record in lines if record.get("request_id") == "from-the-proxy")
    assert (line["route"], line["status"]) == ("/v1/chat", 200)
    assert "a-secret" not in server.log
