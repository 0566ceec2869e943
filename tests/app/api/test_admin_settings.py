"""The settings that change without a restart."""

from base64 import b64encode
from io import BytesIO

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from app.errors import StartupError
from app.settings import Settings
from app.training.dataset import load_round_dataset

PATH = "/v1/admin/settings"


def update_settings(service, **changes):
    return service.admin.patch(PATH, json=changes).raise_for_status().json()


def encode_png(size, mode="RGB", **options):
    output = BytesIO()
    Image.new(mode, size).save(output, "PNG", **options)
    return b64encode(output.getvalue()).decode()


@pytest.mark.slow
def test_update_settings_reaches_other_replica(start_service, database_url):
    service = start_service(database_url=database_url)
    replica = start_service(database_url=database_url, knowledge_only=True, bot_name="Fixed")
    default_reply = replica.send_chat("Do you sell hats?")["reply"]
    update_settings(service, system_prompt="Be brief.", fallback_reply="No idea.", bot_name="Ada")
    reply = replica.send_chat("Do you sell hats?")
    assert reply["reply"] == "No idea."
    assert replica.get_logged_reply(reply["id"]).history[0].content == "Be brief."

    assert "<title>Ada</title>" in service.http.get("/").text
    assert "<title>Fixed</title>" in replica.http.get("/").text
    assert replica.admin.get(PATH).json()["variables"] == {"bot_name": "RAPPORT_BOT_NAME"}
    response = replica.admin.patch(PATH, json={"bot_name": "Bob", "greeting": "Hi"})
    assert (response.status_code, response.json()["error"]["code"]) == (409, "set_by_variable")
    assert update_settings(replica, fallback_reply=None)["greeting"] is None
    assert replica.send_chat("Do you sell hats?")["reply"] == default_reply


@pytest.mark.slow
def test_update_settings_reaches_running_worker(bot, monkeypatch):
    system_prompts = []

    def record_system_prompt(session, settings, *arguments, **options):
        system_prompts.append(settings.system_prompt)
        return load_round_dataset(session, settings, *arguments, **options)

    monkeypatch.setattr("app.training.context.load_round_dataset", record_system_prompt)
    for system_prompt in ("Be brief.", None):
        update_settings(bot.service, system_prompt=system_prompt)
        bot.add_rated_reply()
        bot.run_round()
    assert system_prompts == ["Be brief.", Settings().system_prompt]


@pytest.mark.slow
def test_update_settings_keeps_earlier_corrections_standalone(start_service):
    service = start_service(public=True)
    update_settings(service, system_prompt="Be brief.")
    reply = service.send_chat("Do you sell hats?")
    service.send_rating(reply_id=reply["id"], score=-1, correction="Yes, we do.")
    update_settings(service, system_prompt="Be kind.")
    (correction,) = service.admin.get("/v1/admin/corrections").json()["data"]
    assert correction["question"] == "Do you sell hats?"


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"accent_color": "red; background: url(x)"},
        {"bot_name": " "},
        {"suggested_questions": ["Why?"] * 9},
        {"language": '"><script>'},
        {"translations": {"it": {"Not a key": "x"}}},
        {"translations": {"it": {"Chat with {name}": "Chatta"}}},
        {"system_prompt": "word " * 10_000},
        {"logo": b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()},
        {"logo": "not base64"},
        {"logo": encode_png((64, 64))[:60]},
        {"logo": encode_png((5000, 5000), mode="1")},
        {"admin_key": "x"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_update_settings_rejects_invalid_value(service, changes):
    response = service.admin.patch(PATH, json=changes | {"greeting": "Not stored"})
    assert response.status_code == 400
    assert next(iter(changes)) in response.json()["error"]["message"]
    assert service.admin.get(PATH).json()["greeting"] is None


@pytest.mark.slow
def test_update_settings_stores_only_logo_pixels(service):
    metadata = PngInfo()
    metadata.add_text("Comment", "<script>")
    logo_url = update_settings(service, logo=encode_png((1024, 512), pnginfo=metadata))["logo_url"]
    png = service.http.get(f"/{logo_url}").content
    assert Image.open(BytesIO(png)).size == (256, 128)
    assert b"<script>" not in png
    assert update_settings(service, logo=None)["logo_url"] is None
    assert service.http.get(f"/{logo_url}").status_code == 404


@pytest.mark.parametrize("name", ["SUGGESTED_QUESTIONS", "HANDOFF_WEBHOOK_SECRET", "ACCENT_COLOR"])
def test_from_environment_names_invalid_variable(monkeypatch, name):
    monkeypatch.setenv(f"RAPPORT_{name}", "invalid")
    with pytest.raises(StartupError, match=f"RAPPORT_{name}"):
        Settings.from_environment()
