"""Every route and command that reads the log, on a large log and on a tenth of it.

    python -m benchmarks.storage --replies 1000000

One reply in ten is rated, by users who hold 20 conversations of 5 turns each.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from itertools import count
from statistics import median

import httpx
import typer
from sqlalchemy import insert, select

from app.store.database import Database
from app.store.tables import Conversation, Rating, Reply
from rapport_client.types import Round
from tests.support.scratch_service import SMALL_MODEL, Service, start_scratch_service

_BATCH_SIZE = 10_000
_REPEAT_COUNT = 31
_ADMIN_LISTS = ("status", "rounds", "versions", "changes", "raters", "corrections")


def fill_log(service: Service, start: int, end: int) -> None:
    """Insert replies `start` to `end` as copies of the first one, with trained ratings."""
    database = Database(service.data_directory / "rapport.db")
    with database.read() as session:
        template_reply = dict(session.execute(select(Reply.__table__).limit(1)).mappings().one())
    del template_reply["number"]
    rating_fields = {"score": 1, "stands": True, "teaches": True, "unlearned": False}
    for batch_start in range(start, end, _BATCH_SIZE):
        replies = [
            template_reply
            | {"id": f"r{index}", "user": f"u{index // 100}", "conversation_id": f"c{index // 5}"}
            for index in range(batch_start, min(batch_start + _BATCH_SIZE, end))
        ]
        conversations = [
            {"id": reply["conversation_id"], "user": reply["user"], "title": "Hi"}
            for reply in replies[::5]
        ]
        ratings = [
            rating_fields | {"reply_id": reply["id"], "user": reply["user"]}
            for reply in replies[::10]
        ]
        with database.write() as session:
            for table, rows in ((Conversation, conversations), (Reply, replies), (Rating, ratings)):
                session.connection().execute(insert(table), rows)
    database.close()


def measure_milliseconds(operation: Callable[[], object], repeat_count: int) -> float:
    """Return the median duration of `repeat_count` calls of `operation`."""

    def measure_once() -> float:
        start_time = time.perf_counter()
        operation()
        return 1000 * (time.perf_counter() - start_time)

    return median(measure_once() for _ in range(repeat_count))


def _get_round_milliseconds(round_: Round) -> float:
    created_at, finished_at = (
        datetime.fromisoformat(timestamp or "")
        for timestamp in (round_["created_at"], round_["finished_at"])
    )
    return 1000 * (finished_at - created_at).total_seconds()


def measure_operations(service: Service) -> dict[str, float]:
    headers = {"Authorization": f"Bearer {service.key}"}
    numbers = count(1, 10)
    variables = os.environ | {"RAPPORT_URL": service.url, "RAPPORT_ADMIN_KEY": service.key}

    def run_command(*arguments: str) -> None:
        command = [sys.executable, "-m", "app.cli", *arguments]
        subprocess.run(command, env=variables, check=True, capture_output=True)

    with httpx.Client(base_url=service.url, headers=headers, timeout=60, trust_env=False) as http:

        def send_request(method: str, path: str, body: dict[str, object] | None = None) -> None:
            http.request(method, path, json=body).raise_for_status()

        def submit_rating() -> None:
            reply = {"reply_id": f"r{(number := next(numbers))}", "user": f"u{number // 100}"}
            send_request("POST", "/v1/ratings", reply | {"score": 1})

        paths = [f"/v1/admin/{name}" for name in _ADMIN_LISTS]
        paths += ["/v1/conversations?user=u7", "/v1/conversations/c0?user=u0", "/v1/models", "/"]
        routes: dict[str, Callable[[], None]] = {
            f"GET {path}": partial(send_request, "GET", path) for path in paths
        }
        chat_body: dict[str, object] = {"message": "Hi", "max_tokens": 1, "user": "u1"}
        routes["POST /v1/chat, one token"] = partial(send_request, "POST", "/v1/chat", chat_body)
        times = {
            name: measure_milliseconds(operation, _REPEAT_COUNT)
            for name, operation in routes.items()
        }
        times["a round that gathers, and finds nothing new"] = median(
            _get_round_milliseconds(service.run_round()) for _ in range(3)
        )
        times["POST /v1/ratings"] = measure_milliseconds(submit_rating, _REPEAT_COUNT)
        for number in range(1, 10 * _REPEAT_COUNT, 10):
            send_request("DELETE", f"/v1/ratings/r{number}?user=u{number // 100}")
    commands = ("--help", "status", "versions", "raters", "corrections")
    return times | {
        f"rapport {name}": measure_milliseconds(partial(run_command, name), 5) for name in commands
    }


def main(replies: int = 1_000_000, model: str = SMALL_MODEL) -> None:
    small_reply_count = replies // 10
    with start_scratch_service(model, round_interval_seconds=0) as service:
        service.client.chat("Hello! What shall we talk about?", user="u0")
        service.run_round()  # once this ends, the worker is no longer busy starting
        fill_log(service, 0, small_reply_count)
        small_log_times = measure_operations(service)
        fill_log(service, small_reply_count, replies)
        large_log_times = measure_operations(service)
    for name, small_log_time in small_log_times.items():
        print(
            f"{name}: {small_log_time:.1f} ms, then {large_log_times[name]:.1f} ms "
            f"({large_log_times[name] / small_log_time:.2f}x)"
        )


if __name__ == "__main__":
    typer.run(main)
