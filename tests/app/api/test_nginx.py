"""Through a real nginx, under a subpath, with the configuration in the docs."""

import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.server import create_client
from tests.support.service import parse_events
from tests.support.waiting import wait_until
from tests.web import conftest as web

browser = web.browser
pytestmark = pytest.mark.slow

DEPLOYMENT_DOC = Path(__file__).parents[3] / "docs" / "guides" / "deployment.md"
NGINX_CONFIG_TEMPLATE = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; {block} }}
}}
"""


@pytest.fixture
def start_proxied_service(start_service, tmp_path):
    """A factory that starts a service behind nginx, and returns it with its external URL."""
    nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    if nginx is None:
        pytest.skip("needs nginx")
    processes = []

    def start(block=None, **settings):
        service = start_service(**settings)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        block = block or re.search(r"```nginx\n(.*?)```", DEPLOYMENT_DOC.read_text(), re.DOTALL)[1]
        block = block.replace("http://127.0.0.1:8000", service.url)
        (tmp_path / "nginx.conf").write_text(NGINX_CONFIG_TEMPLATE.format(port=port, block=block))
        processes.append(subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf"]))
        url = f"http://127.0.0.1:{port}/bot/"

        def is_healthy():
            with suppress(httpx.TransportError), create_client(url) as http:
                return http.get("healthz").is_success

        wait_until(is_healthy, "nginx")
        return service, url

    yield start
    for process in processes:
        process.terminate()
        process.wait()


@pytest.mark.parametrize("block", [None, "location /bot/ { proxy_pass http://127.0.0.1:8000/; }"])
def test_is_local_request_rejects_nginx_on_loopback(start_proxied_service, block):
    _, url = start_proxied_service(block)
    with create_client(url) as http:
        assert http.post("v1/chat", json={"message": "hi"}).status_code == 403


def test_nginx_does_not_buffer_stream(start_proxied_service, fake_sampler):
    _, url = start_proxied_service(public=True)
    fake_sampler.block_after_tokens = 1
    body = {"message": "hi", "stream": True}
    with create_client(url) as http, http.stream("POST", "v1/chat", json=body) as response:
        stream = parse_events(response)
        assert next(stream)[0] == "start"
        fake_sampler.released.set()
        assert [name for name, _ in stream][-1] == "done"


def test_get_client_network_ignores_spoofed_header(start_proxied_service):
    _, url = start_proxied_service(
        public=True, address_messages_per_minute=1, trusted_proxies="127.0.0.1"
    )

    def get_chat_status(source_address, forwarded_address):
        transport = httpx.HTTPTransport(local_address=source_address)
        with httpx.Client(base_url=url, transport=transport, trust_env=False) as http:
            headers = {"X-Forwarded-For": forwarded_address}
            return http.post("v1/chat", json={"message": "hi"}, headers=headers).status_code

    statuses = [get_chat_status("127.0.0.2", f"203.0.113.{index}") for index in range(4)]
    assert (statuses[0], 429 in statuses) == (200, True)
    assert get_chat_status("127.0.0.3", "203.0.113.1") == 200


def test_pages_under_subpath(start_proxied_service, browser):
    service, url = start_proxied_service(public=True)
    with browser.new_context() as context:
        page = context.new_page()
        with page.expect_response("**/v1/conversations?*"):
            page.goto(url.rstrip("/"))
        page.get_by_role("textbox").fill("Hello there")
        page.keyboard.press("Enter")
        wait_until(lambda: service.get_status()["replies"], "the reply")
        page.goto(f"{url}dashboard#admin={service.services.admin_key}")
        expect(page.get_by_text("Too few ratings to tell")).to_be_visible()


def test_list_conversations_refuses_stranger_who_looks_local(start_proxied_service):
    block = "location /bot/ { proxy_pass http://127.0.0.1:8000/; proxy_http_version 1.1; }"
    service, url = start_proxied_service(block)
    conversation_id = service.send_chat("Ann's secret", user="ann")["conversation_id"]
    path, as_ann = f"v1/conversations/{conversation_id}", {"user": "ann"}
    with create_client(url) as remote_client:
        reply = remote_client.post("v1/chat", json={"message": "hi"}).raise_for_status().json()
        remote_client.post(
            "v1/ratings", json={"reply_id": reply["id"], "score": 1}
        ).raise_for_status()

        def request_stored_text():
            calls = [("GET", "v1/conversations"), ("GET", path), ("DELETE", path)]
            responses = [remote_client.request(*call, params=as_ann) for call in calls]
            assert not any("secret" in response.text for response in responses)
            return [response.status_code for response in responses]

        assert request_stored_text() == [401, 401, 401]
        remote_client.headers["Sec-Fetch-Site"] = "same-origin"  # gets a cookie, as the page does
        assert request_stored_text() == [200, 404, 404]
    with create_client(url, service.services.admin_key) as admin:
        assert "Ann's secret" in admin.get(path, params=as_ann).text


def test_chat_page_shows_old_conversations_after_sign_in(start_service, browser):
    service = start_service()
    service.send_chat("An old conversation")
    with browser.new_context() as context:
        page = context.new_page()
        with page.expect_response("**/v1/conversations?*"):
            page.goto(service.url)
        page.get_by_role("textbox").fill("A new conversation")
        page.keyboard.press("Enter")
        wait_until(lambda: service.get_status()["replies"] == 2, "the reply")
        second_tab = context.new_page()
        second_tab.goto(service.url)
        expect(second_tab.get_by_text("A new conversation").first).to_be_visible()
        expect(second_tab.get_by_text("An old conversation")).to_have_count(0)
        second_tab.goto(f"{service.url}/#admin={service.services.admin_key}")
        expect(second_tab.get_by_text("An old conversation").first).to_be_visible()
        expect(second_tab.get_by_text("A new conversation").first).to_be_visible()
