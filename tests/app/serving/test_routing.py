import pytest

from app.chat.history import History
from app.serving.loader import LoadedVersion
from app.serving.routing import route_request
from app.serving.version_manager import ActiveVersions
from app.settings import Settings
from app.store.conversations import ConversationRef
from app.store.ratings import OPERATOR
from model.types import Message

ANCHOR, LIVE, CANARY = (LoadedVersion(number, None, None) for number in range(3))
ACTIVE_VERSIONS = ActiveVersions(LIVE, ANCHOR, CANARY)


def create_stored_history(index):
    return History([Message("user", "hello")], conversation_ref=ConversationRef(f"conv-{index}"))


def route_history(settings, user, history):
    return route_request(ACTIVE_VERSIONS, settings, user, history.get_conversation_key(user))


def test_route_request_matches_configured_shares():
    settings = Settings(canary_share=0.25, control_share=0.2)
    for users in ([f"user-{index}" for index in range(4000)], [OPERATOR] * 4000):
        routed_versions = [
            route_history(settings, user, create_stored_history(index))
            for index, user in enumerate(users)
        ]
        fractions = [routed_versions.count(version) / len(users) for version in (ANCHOR, CANARY)]
        assert fractions == pytest.approx([0.2, 0.8 * 0.25], abs=0.025)


def test_route_request_keeps_client_history_on_one_version():
    settings = Settings(canary_share=0.5)
    outcomes = set()
    for index in range(40):
        first_turn = [Message("system", "Be kind."), Message("user", f"question {index}")]
        second_turn = [*first_turn, Message("assistant", "So."), Message("user", "Why?")]
        histories = (History(first_turn), History(second_turn))
        outcomes.add(tuple(route_history(settings, "ann", history).number for history in histories))
    assert outcomes == {(1, 1), (2, 2)}


@pytest.mark.slow
def test_chat_logs_control_group_on_anchor(start_service):
    service = start_service(control_share=0.5, max_reply_tokens=1)
    service.promote_version(service.add_version(seed=1)[0])

    def get_logged_routing(user):
        reply = service.get_logged_reply(service.send_chat(user=user)["id"])
        return reply.version, reply.control

    outcomes = {
        (get_logged_routing(f"user-{index}"), get_logged_routing(f"user-{index}"))
        for index in range(12)
    }
    assert outcomes == {((0, True), (0, True)), ((1, False), (1, False))}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat", {"message": "hi"}),
        ("/v1/chat/completions", {"messages": [{"role": "user", "content": "hi"}]}),
    ],
)
def test_chat_version_parameter_requires_admin(service, path, body):
    number, adapter = service.add_version(seed=1)
    reply = service.get_logged_reply(
        service.admin.post(path, json=body | {"version": number}).json()["id"]
    )
    assert reply.version == number
    assert service.compute_rescoring_error(reply, adapter) < 1e-4
    forbidden_response = service.http.post(path, json=body | {"version": number})
    assert (forbidden_response.status_code, forbidden_response.json()["error"]["param"]) == (
        403,
        "version",
    )
    assert service.admin.post(path, json=body | {"version": 99}).status_code == 404
