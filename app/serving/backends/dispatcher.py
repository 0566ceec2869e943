"""Sends each generation to the backend that has its policy's weights."""

from collections.abc import Sequence
from typing import Any

from app.serving.backends.chat_generation import ChatGeneration
from app.serving.backends.local import LocalBackend
from app.serving.backends.openai_client import OpenAiClient
from app.serving.backends.protocol import Backend
from app.serving.backends.remote import RemoteBackend
from app.serving.backends.vllm_client import VllmClient
from app.settings import Settings
from model.engine.generation import Generation
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy

type AnyGeneration = Generation | ChatGeneration  # the latter for a frozen policy


class BackendDispatcher:
    """A `Backend` over the local one and an optional remote one, which share one capacity.

    The local backend always exists: custom models run on it even if the base model is remote.
    """

    def __init__(self, settings: Settings) -> None:
        self.local = LocalBackend(settings)
        self._remote: RemoteBackend[Any] | None = None
        if settings.backend_url:
            self._remote = RemoteBackend(OpenAiClient(settings), settings.slots)
        elif settings.vllm_url:
            self._remote = RemoteBackend(VllmClient(settings), settings.slots)
        self._backends: list[Backend[Any]] = [self.local]
        if self._remote:
            self._backends.append(self._remote)

    @property
    def running_count(self) -> int:
        return sum(backend.running_count for backend in self._backends)

    @property
    def waiting_count(self) -> int:
        return sum(backend.waiting_count for backend in self._backends)

    @property
    def error_message(self) -> str | None:
        """Why the remote server failed the last generation, if it did."""
        return self._remote.error_message if self._remote else None

    def check_capacity(self, generation_count: int) -> None:
        """Raise `EngineFullError` or `EngineClosedError` unless `generation_count` more fit."""
        remote = self._remote
        remote_count = remote.running_count + remote.waiting_count if remote else 0
        self.local.engine.check_capacity(generation_count + remote_count)

    def prepare_version(self, policy: Policy, adapter: LoraAdapter | None) -> None:
        """Ready the remote server for a version, before it is served. Blocks.

        Raises `UnusableModelError` if the server does not apply `adapter`, but not if it is down.
        """
        if self._remote and policy.is_remote:
            self._remote.prepare_version(policy, adapter)

    def submit(self, policy: Policy, generations: Sequence[AnyGeneration]) -> None:
        """Queue all of `generations`, or raise as `check_capacity`. Call from one thread only."""
        self.check_capacity(len(generations))
        backend: Backend[Any] = self._remote if self._remote and policy.is_remote else self.local
        backend.submit(policy, generations)

    def close(self) -> None:
        for backend in self._backends:
            backend.close()
