"""The admin routes, the dashboard's views in Chromium and the light commands, on a large log.

    python -m benchmarks.dashboard DATA_DIRECTORY [--database-url postgresql://...]

The first run fills the store with synthetic traffic, which later runs reuse: 90 days of
conversations of 1 to 7 turns, 500 versions, a control group, and one flood. 30% of the replies
are rated, and 85% use one of 2,000 approved answers or 10,000 passages. One conversation in 50
has a handoff.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from itertools import accumulate, count, islice
from math import inf
from pathlib import Path
from random import Random
from statistics import median
from string import ascii_lowercase
from typing import Any

import httpx
import typer
from playwright.sync_api import sync_playwright
from pydantic import SecretStr
from sqlalchemy import select, text
from sqlalchemy.orm import Session

from app.serving.loader import PolicyLoader
from app.settings import Settings
from app.store import counters, search, versions
from app.store.artifacts import ADAPTER_FILE
from app.store.batch_writer import BatchWriter
from app.store.bulk_insert import insert_rows
from app.store.columns import get_current_time
from app.store.database import Database, increase_cache_size
from app.store.knowledge_documents import NewDocument, NewItem, replace_document
from app.store.opening import open_store
from app.store.screenings import Screening
from app.store.tables import Conversation, Handoff, Rating, Reply, Round, Version
from benchmarks.storage import measure_milliseconds
from model.policies.selector.types import Decision, ItemKind, LoggedCandidate
from tests.support.scratch_service import (
    SMALL_MODEL,
    Service,
    build_environment,
    start_scratch_service,
)

_LOG_DURATION = timedelta(days=90)
_VERSION_COUNT = 500
_USER_COUNT = 20_000
_REPLIES_PER_IMPORTED_REPLY = 10
_CONVERSATIONS_PER_HANDOFF = 50
_ANSWER_COUNT = 2000
_DOCUMENT_COUNT = 200
_PASSAGES_PER_DOCUMENT = 50
_BATCH_SIZE = 10_000
_REPEAT_COUNT = 5
_REQUEST_PATHS = [
    "status",
    "report",
    f"report?since={(get_current_time() - timedelta(days=7)).date()}",
    "outcomes",
    "setup",
    "topics?limit=21",
    "fixes?limit=26",
    "documents?limit=26&sort=worst_rated",
    "documents?limit=26&search=nothing0matches",
    "answers?limit=26&sort=most_used",
    "passages?limit=26&search=common",
    "conversations?limit=26",
    "conversations?limit=26&offset=5000",
    "conversations?limit=26&source=human",
    "conversations?limit=26&thumb=down&source=fallback",
    "conversations?limit=26&item_id=answer-1999",
    "conversations?limit=26&search=common",
    "conversations?limit=26&search=nothing0matches",
    "conversations?limit=26&search=common&source=human",
    "conversations/c1000",
    "rounds?limit=25",
    "versions?limit=1000",
    "ratings?limit=25",
    "ratings?limit=25&offset=250000",
    "ratings?limit=25&thumb=down&remark=comment&version=1",
    "ratings?limit=25&user=nobody",
    "ratings?limit=25&search=nothing0matches",
    "ratings?limit=25&search=common",
    "ratings?limit=25&search=common&user=nobody",
    "corrections?limit=25",
    "raters?limit=25",
    "raters?limit=25&search=nobody",
    "handoffs?limit=25",
    "handoffs?limit=25&status=closed",
    "imports",
    "settings",
]
_COMMANDS = ["--help", "status", "versions", "raters", "corrections", "knowledge list"]
_VIEWS = [
    "report?period=all",
    "topics",
    "topics?tab=fixes",
    "knowledge",
    "knowledge?tab=answers&sort=worst_rated",
    "conversations",
    "conversations?search=common",
    "conversations?search=nothing0matches",
    "conversations?conversation=c1000",
    "start",
    "training",
    "compare",
    "ratings",
    "ratings?search=nothing0matches",
    "ratings?search=common",
    "corrections",
    "raters",
    "handoffs",
]

# One object for all rows, so that `insert_rows` converts each column once per batch.
_CONSTANT_REPLY_COLUMNS = {
    "learn": True,
    "superseded": False,
    "finish_reason": "stop",
    "sampling": {"max_tokens": 512, "temperature": 0.7},
    **dict.fromkeys(("prompt_ids", "token_ids"), range(64)),
    **dict.fromkeys(("policy_logprobs", "sampler_logprobs"), range(-64, 0)),
}

Row = dict[str, Any]


class TrafficGenerator:
    """Generates log rows. Words follow Zipf's law, and "common" is in nearly every reply."""

    def __init__(self, base: str) -> None:
        self._base = base
        self._rng = rng = Random(0)
        random_words = (rng.choices(ascii_lowercase, k=rng.randint(3, 9)) for _ in range(30_000))
        words = ["common", *map("".join, random_words)]
        cumulative_weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
        self._phrases = [
            " ".join(rng.choices(words, cum_weights=cumulative_weights, k=10))
            for _ in range(100_000)
        ]

    def generate_replies(self, reply_count: int) -> Iterator[Row]:
        rng = self._rng
        start = get_current_time() - _LOG_DURATION
        number = 0
        for conversation in count():
            is_flood = 0.9 < number / reply_count < 0.92 and rng.random() < 0.5
            user = "flood" if is_flood else f"user-{int(_USER_COUNT * rng.random() ** 2)}"
            is_control = user.endswith("7")
            for _ in range(rng.randint(1, 7)):
                yield (
                    self._create_reply(f"r{number}", user)
                    | self._create_selection()
                    | {
                        "conversation_id": f"c{conversation}",
                        "version": 0
                        if is_control
                        else number * (_VERSION_COUNT + 1) // reply_count,
                        "control": is_control,
                        "created_at": start + _LOG_DURATION * number / reply_count,
                    }
                )
                number += 1

    def generate_imported_replies(self, reply_count: int) -> list[Row]:
        columns = {"imported": True, "control": False, "created_at": get_current_time()}
        return [
            self._create_reply(f"i{index}", "importer") | columns for index in range(reply_count)
        ]

    def generate_documents(self) -> Iterator[NewDocument]:
        answers = [
            NewItem(
                "answer",
                self._generate_text(3),
                questions=self._rng.choices(self._phrases, k=3),
                id=f"answer-{index}",
            )
            for index in range(_ANSWER_COUNT)
        ]
        yield NewDocument("faq.csv", "sheet", "faq", answers)
        for start in range(0, _DOCUMENT_COUNT * _PASSAGES_PER_DOCUMENT, _PASSAGES_PER_DOCUMENT):
            passages = [
                NewItem("passage", self._generate_text(8), id=f"passage-{index}")
                for index in range(start, start + _PASSAGES_PER_DOCUMENT)
            ]
            yield NewDocument(f"manual-{start}.md", "document", "Manual", passages)

    def create_rating(self, reply: Row) -> Row:
        rng = self._rng
        liked = reply["user"] != "flood" and rng.random() < 0.5 + reply["version"] / 2000
        correction = self._generate_text(3) if rng.random() < 0.01 else None
        return {
            "reply_id": reply["id"],
            "user": reply["user"],
            "score": 1 if liked else -1,
            "comment": self._generate_text(1) if rng.random() < 0.1 else None,
            "correction": correction,
            "review": correction and "pending",
            "stands": True,
            "teaches": True,
            "unlearned": False,
            "created_at": reply["created_at"],
        }

    def create_handoff(self, conversation: Row) -> Row:
        return {name: conversation[name] for name in ("created_at", "updated_at")} | {
            "id": f"handoff-{conversation['id']}",
            "conversation_id": conversation["id"],
            "status": "waiting" if self._rng.random() < 0.1 else "closed",
            "webhook_attempt_count": 0,
        }

    def create_screening(self, reply: Row) -> Row:
        draw = self._rng.random()
        return {name: reply[name] for name in ("version", "base", "user")} | {
            "reply_number": int(reply["id"][1:]) + 1,
            "moment": int(reply["created_at"].timestamp()),
            "digest": self._rng.getrandbits(63),
            "opens": draw < 0.25,
            "regenerated": False,
            "abusive_message": draw > 0.99,
            "abusive_reply": False,
            "signal": "frustration" if draw > 0.95 else None,
        }

    def _create_selection(self) -> Row:
        """Return the columns that the selector fills. Items with a low index are used the most."""
        draw = self._rng.random()
        is_answer = draw < 0.6
        kind: ItemKind = "answer" if is_answer else "passage"
        item_count = _ANSWER_COUNT if is_answer else _DOCUMENT_COUNT * _PASSAGES_PER_DOCUMENT
        item_id = f"{kind}-{int(item_count * self._rng.random() ** 3)}"
        candidates = (LoggedCandidate(item_id, kind, {}, 1.0),)
        is_declined = draw > 0.85
        decision = Decision(self._generate_text(1), candidates, 0.0, None if is_declined else 0)
        return {
            "source": "fallback" if is_declined else "answer" if is_answer else "excerpt",
            "confidence": 1 - draw,
            "decision": decision.to_json(),
        }

    def _generate_text(self, phrase_count: int) -> str:
        return ". ".join(self._rng.choices(self._phrases, k=phrase_count))

    def _create_reply(self, row_id: str, user: str) -> Row:
        return _CONSTANT_REPLY_COLUMNS | {
            "id": row_id,
            "user": user,
            "base": self._base,
            "version": 0,
            "messages": [{"role": "user", "content": self._generate_text(2)}],
            "text": self._generate_text(6),
        }


def prepare_store(settings: Settings, reply_count: int) -> None:
    database, artifacts = open_store(settings)
    policy = PolicyLoader(settings, database, artifacts, for_training=False).pretrained
    base = policy.base.fingerprint
    with database.read() as session:
        first_reply_id = session.scalar(select(Reply.id).order_by(Reply.number).limit(1))
    if first_reply_id not in (None, "r0"):
        raise typer.BadParameter("The store contains real replies. Use an empty store.")
    if first_reply_id is None:
        traffic = TrafficGenerator(base)
        for document in traffic.generate_documents():
            replace_document(BatchWriter(database), document)
        _fill_log(database, traffic, reply_count)
        key, checksums = artifacts.write_artifact(
            {ADAPTER_FILE: policy.initialize_adapter(4).to_bytes()}
        )
        with database.write() as session:
            _add_versions(session, base, artifact=key, checksums=checksums)
        for index_rows in (search.index_pending_ratings, search.index_pending_replies):
            seconds = measure_milliseconds(partial(index_rows, database, inf), 1) / 1000
            print(f"{index_rows.__name__}: {seconds:.0f} s")
        counters.compact_counters(database)
        if database.engine.dialect.name == "postgresql":  # as autovacuum would have by now
            with database.engine.connect().execution_options(
                isolation_level="AUTOCOMMIT"
            ) as connection:
                connection.execute(text("VACUUM ANALYZE"))
    database.close()


def _fill_log(database: Database, traffic: TrafficGenerator, reply_count: int) -> None:
    def insert_tables(
        *tables: tuple[type[Conversation | Reply | Rating | Screening | Handoff], list[Row]],
    ) -> None:
        with database.write() as session:
            increase_cache_size(session)
            for table, rows in tables:
                insert_rows(session, table, rows)

    reply_rows = islice(traffic.generate_replies(reply_count), reply_count)
    last_conversation_id = None
    while rows := list(islice(reply_rows, _BATCH_SIZE)):
        users_by_conversation = {
            row["conversation_id"]: row["user"]
            for row in rows
            if row["conversation_id"] != last_conversation_id
        }
        conversations = [
            {"id": row_id, "user": user, "title": "Hi"}
            | dict.fromkeys(("created_at", "updated_at"), rows[0]["created_at"])
            for row_id, user in users_by_conversation.items()
        ]
        ratings = [traffic.create_rating(row) for index, row in enumerate(rows) if index % 10 < 3]
        screenings = [traffic.create_screening(row) for row in rows]
        handoffs = list(map(traffic.create_handoff, conversations[::_CONVERSATIONS_PER_HANDOFF]))
        insert_tables(
            (Conversation, conversations),
            (Reply, rows),
            (Rating, ratings),
            (Screening, screenings),
            (Handoff, handoffs),
        )
        last_conversation_id = rows[-1]["conversation_id"]
    rows = traffic.generate_imported_replies(reply_count // _REPLIES_PER_IMPORTED_REPLY)
    insert_tables((Reply, rows), (Rating, [traffic.create_rating(row) for row in rows]))


def _add_versions(session: Session, base: str, **artifact_fields: object) -> None:
    version_fields = {
        "base": base,
        "anchor": 0,
        "rating_ids": [],
        "measures": {"drift": 1.0},
        **artifact_fields,
    }
    session.add_all(Version(parent=parent, **version_fields) for parent in range(_VERSION_COUNT))
    session.flush()
    round_fields = {
        "trigger": "timer",
        "state": "done",
        "outcome": "promoted",
        "finished_at": get_current_time(),
    }
    session.add_all(Round(version=number + 1, **round_fields) for number in range(_VERSION_COUNT))
    versions.set_live_version(
        session, versions.get_deployment(session, base), _VERSION_COUNT, "Made up."
    )


def time_requests(service: Service) -> None:
    headers = {"Authorization": f"Bearer {service.key}"}
    with httpx.Client(base_url=service.url, headers=headers, timeout=60, trust_env=False) as http:

        def request_path(path: str) -> None:
            http.get(f"/v1/admin/{path}").raise_for_status()

        for path in _REQUEST_PATHS:
            milliseconds = measure_milliseconds(partial(request_path, path), _REPEAT_COUNT)
            print(f"GET /v1/admin/{path}: {milliseconds:.0f} ms")


def time_commands(service: Service, store_settings: Mapping[str, object]) -> None:
    variables = build_environment({**store_settings, "url": service.url, "admin_key": service.key})
    for arguments in _COMMANDS:
        command = [sys.executable, "-m", "app.cli", *arguments.split()]
        run_command = partial(
            subprocess.run, command, env=variables, check=True, capture_output=True
        )
        print(f"rapport {arguments}: {measure_milliseconds(run_command, 3):.0f} ms")


def time_views(service: Service) -> None:
    """Print each view's median time from navigation start until it is rendered."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{service.url}/dashboard#admin={service.key}")
        page.locator("#view[aria-busy=false]").wait_for()
        for view in _VIEWS:
            times = []
            for _ in range(_REPEAT_COUNT):
                page.goto("about:blank")
                page.goto(f"{service.url}/dashboard#{view}")
                times.append(page.evaluate(_WAIT_FOR_RENDER_SCRIPT))
                assert page.locator(".error-state").count() == 0
            print(f"/dashboard#{view}: {median(times):.0f} ms")


_WAIT_FOR_RENDER_SCRIPT = """async () => {
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector("#view[aria-busy=false]"));
  return performance.now();
}"""


def main(
    data_directory: Path, database_url: str = "", replies: int = 1_000_000, model: str = SMALL_MODEL
) -> None:
    secret_url = SecretStr(database_url) if database_url else None
    prepare_store(Settings(model=model, data_dir=data_directory, database_url=secret_url), replies)
    store_settings = {"data_dir": data_directory.absolute(), "database_url": database_url}
    # No view runs the encoder, and without one the knowledge needs no embedding at the start.
    settings = store_settings | {"round_interval_seconds": 0, "reward_encoder": "none"}
    with start_scratch_service(model, **settings) as service:
        service.run_round()  # once this ends, the topics are current and the worker is idle
        time_requests(service)
        time_commands(service, store_settings)
        time_views(service)


if __name__ == "__main__":
    typer.run(main)
