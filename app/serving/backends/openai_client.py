"""The client of an OpenAI-compatible server, such as Ollama, llama-server or a hosted API."""

import asyncio
import logging
from contextlib import aclosing, suppress

from httpx2 import URL

from app.errors import RequestError, UnavailableError
from app.serving.backends.chat_generation import ChatGeneration
from app.serving.backends.discovery import ServerInfo, ServerUrls, discover_server
from app.serving.backends.http_client import (
    CONTEXT_OVERFLOW_CODE,
    HttpClient,
    Json,
    ServerDownError,
    UnknownModelError,
)
from app.serving.backends.ollama import OllamaContextCheck
from app.serving.backends.openai_chunks import relay_chunks
from app.serving.backends.openai_request import build_request_body
from app.settings import Settings
from model.nn.lora import LoraAdapter
from model.policies.backend import BackendPolicy
from model.policies.policy import Policy
from model.types import FinishReason

log = logging.getLogger(__name__)

_STARTUP_WAIT_SECONDS = 5
_DISCOVERY_RETRY_SECONDS = 2


class OpenAiClient:
    """A `RemoteClient` for a frozen policy."""

    def __init__(self, settings: Settings) -> None:
        self._urls = ServerUrls(URL(str(settings.backend_url)))
        self._model_name = settings.backend_model
        self._http = HttpClient(
            "The backend",
            self._urls.base_url,
            settings.backend_api_key,
            settings.backend_timeout_seconds,
            # A hosted API may need HTTPS_PROXY, but HTTP_PROXY would capture a local server.
            uses_proxy_variables=self._urls.base_url.scheme == "https",
        )
        self._policy: BackendPolicy | None = None
        self._server: ServerInfo | None = None  # None again after an outage: it may be replaced
        self._discovery_task: asyncio.Task[None] | None = None
        self._context_check = OllamaContextCheck(self._http, self._urls)
        self._max_tokens_field = "max_tokens"

    async def prepare_version(self, policy: Policy, adapter: LoraAdapter | None) -> None:
        """Set the capabilities of `policy`: now, or in the background once the server is up."""
        if isinstance(policy, BackendPolicy) and self._policy is None:
            self._policy = policy
            self._discovery_task = asyncio.create_task(self._start_discovery())
            await asyncio.wait([self._discovery_task], timeout=_STARTUP_WAIT_SECONDS)

    async def generate_reply(self, generation: ChatGeneration) -> FinishReason:
        try:
            server = await self._get_server()
            while True:
                sent_field = self._max_tokens_field
                try:
                    return await self._stream_reply(generation, server)
                except RequestError as error:
                    if generation.deltas or not self._adapt_request(generation, error, sent_field):
                        raise
        except ServerDownError:
            self._server = None
            raise
        except UnknownModelError as error:
            self._server = None
            raise UnavailableError(
                f"The backend has no model {self._model_name or 'to serve'} (status 404). Check "
                "RAPPORT_BACKEND_URL and RAPPORT_BACKEND_MODEL, or run `ollama pull`."
            ) from error

    async def close(self) -> None:
        if self._discovery_task:
            self._discovery_task.cancel()
            await asyncio.wait([self._discovery_task])
        await self._http.close()

    async def _get_server(self) -> ServerInfo:
        if server := self._server:
            return server
        try:
            server = await discover_server(self._http, self._urls, self._model_name)
        except (AttributeError, TypeError) as error:
            raise UnavailableError("The backend lists its models in an unknown format.") from error
        self._server = server
        self._context_check = OllamaContextCheck(self._http, self._urls)
        if self._policy:
            self._policy.set_capabilities(
                server.parameter_count, supports_tools=server.supports_tools
            )
        return server

    async def _start_discovery(self) -> None:
        try:
            await self._get_server()
        except RequestError as error:
            log.warning("%s Retrying in the background.", error)
            self._discovery_task = asyncio.create_task(self._poll_server())

    async def _poll_server(self) -> None:
        while self._server is None:
            await asyncio.sleep(_DISCOVERY_RETRY_SECONDS)
            with suppress(RequestError):
                await self._get_server()

    async def _stream_reply(self, generation: ChatGeneration, server: ServerInfo) -> FinishReason:
        body: Json = build_request_body(generation, server.model, server.dialect)
        body[self._max_tokens_field] = body.pop("max_tokens")
        if server.dialect == "ollama":
            await self._context_check.check_prompt_fits(body)
        url = self._urls.get_openai_url("/chat/completions")
        async with aclosing(self._http.stream_events(url, body)) as events:
            return await relay_chunks(events, generation)

    def _adapt_request(
        self, generation: ChatGeneration, error: RequestError, sent_field: str
    ) -> bool:
        """Change the request so that it may avoid `error`. Return False if nothing can change."""
        if error.code == CONTEXT_OVERFLOW_CODE:
            return generation.shorten_prompt()
        # OpenAI's reasoning models take only the newer name, which Ollama ignores.
        if sent_field == "max_tokens" and "max_completion_tokens" in str(error):
            self._max_tokens_field = "max_completion_tokens"
            return True
        return False
