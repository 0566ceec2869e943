"""Uploads adapters to vLLM through a shared directory, and unloads those that nothing uses."""

import asyncio
from contextlib import suppress
from shutil import rmtree
from uuid import uuid4

from filelock import FileLock

from app.errors import RequestError, UnavailableError
from app.serving.backends.discovery import ServerUrls
from app.serving.backends.http_client import HttpClient, ServerDownError
from app.settings import Settings
from app.store.adapter_files import serialize_adapter
from app.store.artifacts import ADAPTER_FILE
from model.nn.lora import LoraAdapter

_LOCK_FILE = "replica.lock"  # in an adapter's directory, held by the replica that serves it
_UNLOAD_TIMEOUT_SECONDS = 2


class VllmAdapterStore:
    def __init__(self, settings: Settings, http: HttpClient, urls: ServerUrls) -> None:
        self._http = http
        self._urls = urls
        self._model_name = settings.model
        self._directory = (settings.vllm_adapters_dir or settings.data_dir / "vllm").absolute()
        self._file_locks: dict[str, FileLock] = {}

    async def load_adapter(self, adapter: LoraAdapter) -> str:
        """Load `adapter` in vLLM, and return its model name there."""
        # Each replica has names of its own, so none can unload what another is using.
        name = f"rapport-{uuid4().hex}"
        directory = self._directory / name
        directory.mkdir(parents=True)
        self._file_locks[name] = FileLock(directory / _LOCK_FILE, thread_local=False)
        self._file_locks[name].acquire()
        body = {"lora_name": name, "lora_path": str(directory), "load_inplace": True}
        try:
            for file_name, data in serialize_adapter(adapter, self._model_name).items():
                await asyncio.to_thread((directory / file_name).write_bytes, data)
            await self._http.fetch_json(self._urls.get_native_url("/v1/load_lora_adapter"), body)
        except BaseException as error:
            await self.unload_adapter(name)
            if isinstance(error, RequestError) and not isinstance(error, ServerDownError):
                raise UnavailableError(
                    "vLLM can't load an adapter. It needs --enable-lora, "
                    "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True and read access to "
                    "RAPPORT_VLLM_ADAPTERS_DIR."
                ) from error
            raise
        return name

    async def unload_adapter(self, name: str) -> None:
        url = self._urls.get_native_url("/v1/unload_lora_adapter")
        with suppress(RequestError, TimeoutError):
            async with asyncio.timeout(_UNLOAD_TIMEOUT_SECONDS):
                await self._http.fetch_json(url, {"lora_name": name})
        if lock := self._file_locks.pop(name, None):
            lock.release()
        rmtree(self._directory / name, ignore_errors=True)

    async def unload_all(self) -> None:
        for name in list(self._file_locks):
            await self.unload_adapter(name)

    async def unload_orphans(self) -> None:
        """Unload and delete the adapters of replicas that were killed."""
        # The weights are written after the lock is taken, so a new directory is never matched.
        for path in list(self._directory.glob(f"rapport-{'[0-9a-f]' * 32}/{ADAPTER_FILE}")):
            with suppress(OSError):  # includes filelock's Timeout: a live replica holds the lock
                FileLock(path.with_name(_LOCK_FILE)).acquire(blocking=False).lock.release()
                await self.unload_adapter(path.parent.name)
