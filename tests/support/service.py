"""The whole service on a real socket, in the test's process, where tests can inspect it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Thread
from typing import Any

import httpx
from sqlalchemy import func, select

from app.api.services import Services
from app.main import create_app
from app.server.http_server import HttpServer
from app.server.listener import get_browser_url, open_listener
from app.settings import Settings
from app.store.artifacts import ADAPTER_FILE, ArtifactStore
from app.store.tables import Reply, Table, Version
from model.nn.lora import LoraAdapter
from model.types import SamplingParams, TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.database_templates import copy_sqlite_template
from tests.support.server import create_client


@dataclass(frozen=True)
class Service:
    url: str
    http: httpx.Client
    admin: httpx.Client
    services: Services
    server: HttpServer

    def send_chat(self, message: str = "hello", **fields: object) -> dict[str, Any]:
        return self.post_json("/v1/chat", message=message, **fields)

    def send_completion(self, message: str = "hello", **fields: object) -> dict[str, Any]:
        messages = [{"role": "user", "content": message}]
        return self.post_json("/v1/chat/completions", **{"messages": messages, **fields})

    def send_rating(self, **fields: object) -> dict[str, Any]:
        return self.post_json("/v1/ratings", **fields)

    def post_json(self, path: str, **fields: object) -> dict[str, Any]:
        # httpx's own encoding can't carry a lone surrogate.
        headers = {"Content-Type": "application/json"}
        response = self.http.post(path, content=json.dumps(fields), headers=headers)
        assert response.is_success, response.text
        return dict(response.json())

    def get_status(self) -> dict[str, Any]:
        return dict(self.admin.get("/v1/admin/status").raise_for_status().json())

    def get_logged_reply(self, reply_id: str) -> Reply:
        with self.services.database.read() as session:
            return session.scalars(select(Reply).where(Reply.id == reply_id)).one()

    def count_rows(self, table: type[Table]) -> int:
        with self.services.database.read() as session:
            return session.scalars(select(func.count()).select_from(table)).one()

    def add_version(self, seed: int, parent: int = 0) -> tuple[int, LoraAdapter]:
        """Store a version with a random adapter, without making it live."""
        adapter = create_random_adapter(self.services.policy, seed)
        artifacts = ArtifactStore(self.services.settings.data_dir / "versions")
        key, checksums = artifacts.write_artifact({ADAPTER_FILE: adapter.to_bytes()})
        version = Version(
            base=self.services.base, parent=parent, anchor=0, rating_ids=[], measures={}
        )
        version.artifact, version.checksums = key, checksums
        with self.services.database.write() as session:
            session.add(version)
        return version.number, adapter

    def promote_version(self, number: int) -> None:
        self.admin.post(f"/v1/admin/versions/{number}/promote").raise_for_status()

    def compute_rescoring_error(self, reply: Reply, adapter: LoraAdapter | None) -> float:
        """Return the maximum absolute difference between logged and recomputed log-probs."""
        temperature = SamplingParams(**reply.sampling).scoring_temperature
        example = TokenizedExample(reply.prompt_ids, reply.token_ids)
        rescored = self.services.policy.compute_logprobs(example, temperature, adapter)
        return max(
            abs(recomputed - logged)
            for recomputed, logged in zip(rescored, reply.policy_logprobs, strict=True)
        )


@contextmanager
def run_service(settings: Settings) -> Iterator[Service]:
    if settings.database_url is None:
        copy_sqlite_template(settings.data_dir)
    app = create_app(settings)
    server = HttpServer(app)
    services = app.state.services
    with open_listener("127.0.0.1", 0, loopback_only=True) as listener:
        url = get_browser_url(listener)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with create_client(url) as http, create_client(url, services.admin_key) as admin:
                http.headers["X-Rapport-Session"] = "1"  # as rapport_client does
                http.get("/readyz").raise_for_status()
                yield Service(url, http, admin, services, server)
        finally:
            server.should_exit = True
            thread.join()


def parse_events(response: httpx.Response) -> Iterator[tuple[str | None, Any]]:
    """Yield the name and the data of each server-sent event."""
    name = None
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: ") and line != "data: [DONE]":
            yield name, json.loads(line.removeprefix("data: "))
