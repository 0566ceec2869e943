"""Simulated users who chat with a running service and rate its replies by a fixed rule."""

import gzip
import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from random import Random

from benchmarks.preferences import Preference
from model.types import Exchange, Message
from tests.support.scratch_service import Service

TURN_COUNT = 2
LABEL_NOISE = 0.1
_CONCURRENCY = 32


@dataclass(frozen=True)
class ObservedReply:
    id: str
    user: str
    exchange: Exchange


def read_scripts(path: Path, rng: Random) -> Iterator[list[str]]:
    """Cycle through each dialogue's user turns. `path` is gzipped JSONL with `messages`."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        scripts = [
            [message["content"] for message in json.loads(line)["messages"][::2]] for line in lines
        ]
    return cycle(rng.sample(scripts, len(scripts)))


@dataclass
class SimulatedUsers:
    service: Service
    scripts: Iterator[list[str]]
    rng: Random

    def run_conversations(
        self, users: Sequence[str], turn_count: int = TURN_COUNT, *, learn: bool = True
    ) -> list[ObservedReply]:
        """Run one conversation for each of `users`, and return all replies."""

        def run_conversation(user: str, script: list[str]) -> list[ObservedReply]:
            replies = []
            conversation_id = None
            for message in script[:turn_count]:
                reply = self.service.client.chat(message, conversation_id, user=user, learn=learn)
                conversation_id = reply["conversation_id"]
                finished = reply["finish_reason"] == "stop"
                exchange = Exchange((Message("user", message),), reply["reply"], finished)
                replies.append(ObservedReply(reply["id"], user, exchange))
            return replies

        with ThreadPoolExecutor(_CONCURRENCY) as pool:
            return [
                reply
                for replies in pool.map(run_conversation, users, self.scripts)
                for reply in replies
            ]

    def rate_replies(
        self,
        replies: Sequence[ObservedReply],
        preference: Preference,
        rating_probability: Callable[[bool], float] = lambda _: 1,
    ) -> int:
        """Rate `replies` by `preference` with label noise, and return the number of ratings.

        `rating_probability` maps whether a reply is liked to the probability that it is rated.
        """
        rated_replies = [
            reply
            for reply in replies
            if self.rng.random() < rating_probability(preference(reply.exchange))
        ]
        for reply in rated_replies:
            is_flipped = self.rng.random() < LABEL_NOISE
            score = 1 if preference(reply.exchange) != is_flipped else -1
            self.service.client.rate(reply.id, score, user=reply.user)
        return len(rated_replies)

    def wait_for_idle_worker(self) -> None:
        """Wait until the worker has no pending work, as it would between real sessions."""
        idle_seconds = 0
        while idle_seconds < 7:  # longer than the worker's polling interval for new ratings
            time.sleep(1)
            learning = self.service.admin.status()["learning"]
            idle_seconds = idle_seconds + 1 if "Waiting for" in learning else 0
