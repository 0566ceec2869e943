"""`rapport_client`, against a running service."""

import subprocess
import sys

import pytest

from rapport_client import Admin, Client, RapportError, types
from scripts.generate_client_types import OUTPUT_PATH, generate_types
from tests.support.server import build_environment


@pytest.fixture
def client(service):
    with Client(service.url, trust_env=False) as client:
        yield client


@pytest.fixture
def admin(start_service):
    """Of a service of its own, since these tests change its knowledge and settings."""
    service = start_service(model="none")
    with Admin(service.url, service.services.admin_key, trust_env=False) as admin:
        yield admin


def test_client_handoff_lifecycle(admin, request):
    client = Client(admin.url, trust_env=False)
    request.addfinalizer(client.close)
    conversation_id = client.chat("Where is my parcel?", user="ann")["conversation_id"]
    handoff_id = client.request_handoff(conversation_id, user="ann", contact="555 0100")["id"]
    assert [handoff["contact"] for handoff in admin.list_handoffs()] == ["555 0100"]
    admin.reply_to_handoff(handoff_id, "I am here.")
    assert client.get_handoff(handoff_id, user="ann")["status"] == "answered"
    assert admin.get_transcript(conversation_id)["turns"][-1]["reply"] == "I am here."
    [match] = admin.search_conversations(source="human")["data"]
    assert match["conversation_id"] == conversation_id
    assert admin.get_outcomes()["total"]["question_count"] == 1
    assert client.close_handoff(handoff_id, user="ann")["status"] == "closed"
    admin.close_handoff(client.request_handoff(conversation_id, user="ann")["id"])
    assert len(admin.list_handoffs(status="closed")) == 2


def test_update_settings_none_restores_default(admin):
    admin.update_settings(bot_name="Ada", greeting="Welcome")
    admin.update_settings(greeting=None)
    settings = admin.get_settings()
    assert (settings["bot_name"], settings["greeting"]) == ("Ada", None)
    assert "New chat" in admin.list_translations()["source_strings"]


def test_admin_passage_lifecycle(admin):
    document = admin.add_document("garage.md", b"The garage has 40 bays.")
    [passage] = admin.list_passages(document_id=document["id"], search="bays")
    admin.update_passage(passage["id"], "The garage has 50 bays.")
    [candidate] = admin.search_knowledge("How many bays has the garage?")["candidates"]
    assert candidate["text"] == "The garage has 50 bays."
    assert admin.list_documents(search="zebra") == []
    admin.delete_passage(passage["id"])
    assert admin.list_passages() == []


def test_client_conversation_lifecycle(client):
    first = client.chat("hello", user="ann", seed=1)
    conversation_id = first["conversation_id"]
    stream = client.regenerate(conversation_id, user="ann", seed=1)
    assert "".join(stream) == stream.reply["reply"] == first["reply"]
    assert stream.reply["finish_reason"] == first["finish_reason"]
    rating = client.rate(stream.reply["id"], 0.5, user="ann", comment="fine")
    conversation_rating = client.rate_conversation(conversation_id, -1, user="ann")
    stored_conversation = client.conversation(conversation_id, user="ann")
    assert (stored_conversation["turns"][0]["rating"], stored_conversation["rating"]) == (
        rating,
        conversation_rating,
    )
    client.withdraw_rating(stream.reply["id"], user="ann")
    assert client.conversation(conversation_id, user="ann")["turns"][0]["rating"] is None
    assert [summary["id"] for summary in client.conversations(user="ann")] == [conversation_id]
    client.delete_conversation(conversation_id, user="ann")
    assert client.conversations(user="ann") == []


@pytest.mark.slow
def test_reply_stream_early_exit_cancels_generation(service, client, fake_sampler):
    fake_sampler.forced_token_ids, fake_sampler.step_delay_seconds = [70] * 24, 0.5
    with client.stream("hello") as stream:
        next(iter(stream))
    client.rate(stream.reply["id"], -1)
    assert service.get_logged_reply(stream.reply["id"]).finish_reason == "cancelled"


@pytest.mark.parametrize("method", ["chat", "stream"])
def test_rapport_error_has_message_status_and_param(client, method):
    with pytest.raises(RapportError, match="names no conversation") as raised:
        getattr(client, method)("hello", "conv-none")
    assert (raised.value.status, raised.value.param) == (404, "conversation_id")


def test_reply_stream_raises_error_event(client, fake_sampler):
    fake_sampler.error = RuntimeError("out of memory")
    with pytest.raises(RapportError, match="The server failed"):
        list(client.stream("hello"))


@pytest.mark.slow
def test_client_imports_no_server_module():
    code = "import sys, rapport_client; print(*sys.modules)"
    module_names = subprocess.check_output(
        [sys.executable, "-c", code], env=build_environment({}), text=True
    )
    assert not {"app", "model"} & set(module_names.split())


@pytest.mark.parametrize(
    ("client_type", "component"),
    [
        (types.Reply, "ReplyOut"),
        (types.Rating, "RatingOut"),
        (types.Turn, "TurnOut"),
        (types.Conversation, "ConversationOut"),
        (types.Round, "RoundOut"),
        (types.Version, "VersionOut"),
        (types.Change, "ChangeOut"),
        (types.Status, "StatusOut"),
        (types.Rater, "RaterSummary"),
        (types.StandingChange, "StandingOut"),
        (types.Correction, "CorrectionOut"),
    ],
)
def test_types_require_every_field_of_served_schema(service, client_type, component):
    schemas = service.http.get("/openapi.json").json()["components"]["schemas"]
    assert client_type.__required_keys__ == schemas[component]["properties"].keys()


@pytest.mark.slow
def test_generate_types_matches_committed_file(tmp_path):
    generate_types(tmp_path / "generated_types.py")
    generated_source = (tmp_path / "generated_types.py").read_text()
    assert generated_source == OUTPUT_PATH.read_text(), "Run `make client-types`."
