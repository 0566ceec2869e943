"""Errors of a mock hub on the loopback interface."""

from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from huggingface_hub import constants

from model.errors import UnusableModelError
from model.policies.transformer.loading import load_policy


@pytest.mark.parametrize(
    ("error_code", "expected"), [("GatedRepo", "it is gated"), ("RepoNotFound", "is private")]
)
def test_load_policy_names_hf_token_when_access_is_denied(
    tmp_path, monkeypatch, error_code, expected
):
    class DenyingHandler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", error_code)
            self.end_headers()

        do_GET = do_HEAD  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), DenyingHandler) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        url_template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        try:
            with pytest.raises(UnusableModelError, match=f"{expected}.* HF_TOKEN"):
                load_policy("example/chat-model", context_length=64)
        finally:
            server.shutdown()
