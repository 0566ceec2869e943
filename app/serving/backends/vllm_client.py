"""The client of a vLLM server: streams tokens and log-probs, and loads adapters on demand."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from math import nan
from weakref import WeakKeyDictionary, finalize

from httpx2 import URL

from app.errors import RequestError, UnavailableError
from app.serving.backends.adapter_probe import find_applied_adapter
from app.serving.backends.discovery import ServerUrls
from app.serving.backends.http_client import HttpClient, Json, ServerDownError, UnknownModelError
from app.serving.backends.vllm_adapters import VllmAdapterStore
from app.settings import Settings
from model.engine.generation import Generation
from model.errors import UnusableModelError
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.types import FinishReason, SamplingParams, Token

_TIMEOUT_SECONDS = 300  # a request can wait long in vLLM's own queue
_TOKEN_PREFIX = "token_id:"
_MASKED_LOGPROB = -9999  # vLLM's value for a token that top-k or top-p masked
_PROBE_PROMPT_IDS = list(range(100, 196, 3))  # ordinary tokens, in any vocabulary
_PROBE_SAMPLING = SamplingParams(max_tokens=1, top_logprobs=20)  # vLLM's default --max-logprobs


class VllmClient:
    """A `RemoteClient` for a policy that renders its own prompts and has adapters."""

    def __init__(self, settings: Settings) -> None:
        self._urls = ServerUrls(URL(str(settings.vllm_url)))
        self._http = HttpClient("vLLM", self._urls.base_url, settings.vllm_key, _TIMEOUT_SECONDS)
        self._model_name = settings.model
        self._adapter_store = VllmAdapterStore(settings, self._http, self._urls)
        self._load_lock = asyncio.Lock()
        self._adapter_names: WeakKeyDictionary[LoraAdapter, str] = WeakKeyDictionary()
        self._background_tasks: set[asyncio.Task[None]] = set()
        self._is_logprobs_mode_verified = False
        self._is_closing = False

    async def prepare_version(self, policy: Policy, adapter: LoraAdapter | None) -> None:
        """Load and verify `adapter`. If vLLM is down, its first request does so instead."""
        self._unload_in_background(None)
        try:
            await self._resolve_model_name(adapter)
        except ServerDownError:
            return
        except RequestError as error:
            raise UnusableModelError(str(error)) from error

    async def generate_reply(self, generation: Generation) -> FinishReason:
        try:
            await self._verify_logprobs_mode()
            model = await self._resolve_model_name(generation.adapter)
            try:
                return await self._relay_tokens(generation, model)
            except UnknownModelError:  # vLLM loses its adapters when it restarts
                self._is_logprobs_mode_verified = False
                await self._verify_logprobs_mode()
                model = await self._resolve_model_name(generation.adapter, lost_name=model)
                return await self._relay_tokens(generation, model)
        except UnknownModelError as error:
            raise UnavailableError(f"vLLM doesn't serve {self._model_name}.") from error
        except UnusableModelError as error:
            raise UnavailableError(f"{error}.") from error
        except ServerDownError:
            self._is_logprobs_mode_verified = False  # vLLM may restart with other options
            raise

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.gather(*self._background_tasks)
        await self._adapter_store.unload_all()
        await self._http.close()

    async def _relay_tokens(self, generation: Generation, model: str) -> FinishReason:
        body = _build_request_body(generation.prompt_ids, generation.sampling, generation.stop_ids)
        if response_format := generation.chat_options.response_format:
            body["structured_outputs"] = {"json": response_format.schema or {"type": "object"}}
        async with aclosing(self._stream_tokens(model, body, generation.sampling)) as tokens:
            async for token in tokens:
                if finish_reason := generation.append_token(token):
                    return finish_reason
                if generation.cancelled:  # by a listener
                    return "cancelled"
        raise UnavailableError("vLLM ended a reply early. Is its --max-model-len too small?")

    async def _stream_tokens(
        self, model: str, body: Json, sampling: SamplingParams
    ) -> AsyncGenerator[Token]:
        url = self._urls.get_native_url("/v1/completions")
        async with aclosing(self._http.stream_events(url, body | {"model": model})) as events:
            async for event in events:
                for choice in event["choices"]:
                    for token in _parse_tokens(choice, sampling):
                        yield token

    async def _sample_token(self, model: str, sampling: SamplingParams) -> Token:
        body = _build_request_body(_PROBE_PROMPT_IDS, sampling)
        (token,) = [token async for token in self._stream_tokens(model, body, sampling)]
        return token

    async def _verify_logprobs_mode(self) -> None:
        """Raise `UnavailableError` unless vLLM reports log-probs after the sampling settings.

        Its default is raw log-probs at temperature 1, which would silently bias training.
        """
        if self._is_logprobs_mode_verified:
            return
        # With top_k=1, the sampled token's processed log-prob is exactly 0.
        token = await self._sample_token(self._model_name, SamplingParams(max_tokens=1, top_k=1))
        if token.sampler_logprob != 0:
            raise UnavailableError("Start vLLM with --logprobs-mode processed_logprobs.")
        self._is_logprobs_mode_verified = True

    async def _resolve_model_name(
        self, adapter: LoraAdapter | None, lost_name: str | None = None
    ) -> str:
        """Return `adapter`'s model name in vLLM. Verify and load it if it is new or `lost_name`."""
        if adapter is None:
            return self._model_name
        if (name := self._adapter_names.get(adapter)) not in (None, lost_name):
            return str(name)  # without waiting for the lock, which a swap may hold
        async with self._load_lock:
            if self._adapter_names.get(adapter) in (None, lost_name):
                if stale_name := self._adapter_names.pop(adapter, None):
                    await self._adapter_store.unload_adapter(stale_name)
                renamed_adapter = await find_applied_adapter(adapter, self._sample_top_tokens)
                name = await self._adapter_store.load_adapter(renamed_adapter)
                self._adapter_names[adapter] = name
                finalize(adapter, self._schedule_unload, asyncio.get_running_loop(), name)
            return self._adapter_names[adapter]

    async def _sample_top_tokens(self, probe: LoraAdapter | None) -> set[int]:
        model = await self._adapter_store.load_adapter(probe) if probe else self._model_name
        try:
            token = await self._sample_token(model, _PROBE_SAMPLING)
        finally:
            if probe:
                await self._adapter_store.unload_adapter(model)
        return {token_id for token_id, _ in token.top_logprobs}

    def _schedule_unload(self, loop: asyncio.AbstractEventLoop, name: str) -> None:
        """The finalizer of an adapter, which can run on any thread."""
        with suppress(RuntimeError):  # `loop` is closed, and `close` has unloaded `name`
            loop.call_soon_threadsafe(self._unload_in_background, name)

    def _unload_in_background(self, name: str | None) -> None:
        """Unload `name`, and the orphans, which may hold the same erased user's data."""

        async def unload_adapters() -> None:
            if name:
                await self._adapter_store.unload_adapter(name)
            await self._adapter_store.unload_orphans()

        if not self._is_closing:
            task = asyncio.create_task(unload_adapters())
            self._background_tasks.add(task)
            task.add_done_callback(self._background_tasks.discard)


def _build_request_body(
    prompt_ids: list[int], sampling: SamplingParams, stop_ids: frozenset[int] = frozenset()
) -> Json:
    """Return a body with every sampling field, since vLLM's defaults depend on the model."""
    return {
        "prompt": prompt_ids,
        "max_tokens": sampling.max_tokens,
        "temperature": 0 if sampling.is_greedy else sampling.temperature,
        # top_p=0 keeps only the top token, as top_k=1 does. vLLM rejects it.
        "top_p": sampling.top_p or 1,
        "top_k": sampling.top_k if sampling.top_p else 1,
        "min_p": sampling.min_p,
        "repetition_penalty": sampling.repetition_penalty,
        "frequency_penalty": sampling.frequency_penalty,
        "presence_penalty": sampling.presence_penalty,
        "logit_bias": dict(sampling.logit_bias) or None,
        "seed": None if sampling.seed is None else sampling.seed % 2**63,
        "ignore_eos": True,
        "stop_token_ids": sorted(stop_ids),
        "stream": True,
        "logprobs": sampling.top_logprobs,
        "return_token_ids": True,
        "return_tokens_as_token_ids": True,
    }


def _parse_tokens(choice: Json, sampling: SamplingParams) -> Iterator[Token]:
    """Yield the tokens of a streamed `choice`.

    vLLM reports only the log-prob after logit processors. If `sampling` has any, the policy
    log-prob is NaN, and the worker recomputes it.
    """
    for index, token_id in enumerate(choice["token_ids"] or ()):
        logprob = choice["logprobs"]["token_logprobs"][index]
        top_logprobs = choice["logprobs"]["top_logprobs"][index]
        ranked_entries = sorted(top_logprobs.items(), key=lambda entry: -entry[1])
        alternatives = tuple(
            (int(token_key.removeprefix(_TOKEN_PREFIX)), top_logprob)
            for token_key, top_logprob in ranked_entries[: sampling.top_logprobs]
            if top_logprob > _MASKED_LOGPROB
        )
        policy_logprob = nan if sampling.uses_logit_processors else logprob
        yield Token(token_id, policy_logprob, logprob, alternatives)
