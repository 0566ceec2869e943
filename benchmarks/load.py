"""Streamed multi-turn chats against any OpenAI-compatible server, all users at once."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

import httpx
from tokenizers import Tokenizer

REPLY_TOKENS = 48
_SYSTEM_MESSAGE = {"role": "system", "content": "You are a friendly assistant."}
_TEMPLATE_TOKENS = 5  # around each message


@dataclass(frozen=True)
class ChatSession:
    history: list[dict[str, str]]
    messages: list[str]


@dataclass(frozen=True)
class StreamResult:
    id: str
    text: str
    token_count: int
    first_token_seconds: float
    longest_pause_seconds: float


@dataclass(frozen=True)
class LoadResult:
    streams: list[StreamResult]
    seconds: float

    @property
    def tokens_per_second(self) -> float:
        return sum(stream.token_count for stream in self.streams) / self.seconds

    @property
    def first_token_seconds(self) -> float:
        return median(stream.first_token_seconds for stream in self.streams)


def create_sessions(
    scripts: Iterator[list[str]],
    user_count: int,
    turn_count: int,
    history_tokens: int,
    tokenizer: Tokenizer,
) -> list[ChatSession]:
    """Return `user_count` sessions of `turn_count` messages, after `history_tokens` of history."""

    def create_session() -> ChatSession:
        history = [_SYSTEM_MESSAGE]
        token_count = 0
        texts = (text for script in scripts for text in script)
        while token_count < history_tokens:
            for role, text in zip(("user", "assistant"), texts, strict=False):
                history.append({"role": role, "content": text})
                token_count += len(tokenizer.encode(text)) + _TEMPLATE_TOKENS
        return ChatSession(
            history, next(script for script in scripts if len(script) >= turn_count)[:turn_count]
        )

    return [create_session() for _ in range(user_count)]


def run_load(url: str, key: str, sessions: Sequence[ChatSession]) -> LoadResult:
    """Run all `sessions` concurrently against the server at `url`."""

    async def run_sessions() -> LoadResult:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
        headers = {"Authorization": f"Bearer {key}"}
        async with httpx.AsyncClient(
            base_url=url, headers=headers, limits=limits, timeout=None, trust_env=False
        ) as http:
            start_time = time.perf_counter()
            session_streams = await asyncio.gather(
                *(_run_session(http, session) for session in sessions)
            )
            seconds = time.perf_counter() - start_time
        return LoadResult([stream for streams in session_streams for stream in streams], seconds)

    return asyncio.run(run_sessions())


async def _run_session(http: httpx.AsyncClient, session: ChatSession) -> list[StreamResult]:
    messages = list(session.history)
    streams = []
    for message in session.messages:
        messages.append({"role": "user", "content": message})
        streams.append(await _stream_reply(http, messages))
        messages.append({"role": "assistant", "content": streams[-1].text})
    return streams


async def _stream_reply(http: httpx.AsyncClient, messages: list[dict[str, str]]) -> StreamResult:
    body = {
        "messages": messages,
        "temperature": 0.8,
        "max_tokens": REPLY_TOKENS,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    start_time = time.perf_counter()
    deltas = []
    arrival_times = []
    async with http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.raise_for_status().aiter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line.partition(" ")[2])
                if delta := chunk["choices"] and chunk["choices"][0]["delta"].get("content"):
                    deltas.append(delta)
                    arrival_times.append(time.perf_counter())
    first_token_time = arrival_times[0] if arrival_times else time.perf_counter()
    max_pause = max((after - before for before, after in pairwise(arrival_times)), default=0)
    token_count = chunk["usage"]["completion_tokens"]
    return StreamResult(
        chunk["id"], "".join(deltas), token_count, first_token_time - start_time, max_pause
    )
