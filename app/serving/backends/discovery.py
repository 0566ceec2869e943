"""Asks an OpenAI-compatible server which program it is, and what its model can do."""

from dataclasses import dataclass

from httpx2 import URL

from app.errors import BusyError, RequestError, UnavailableError
from app.serving.backends.http_client import HttpClient, Json, ServerDownError, UnknownModelError
from app.serving.backends.openai_request import Dialect

# Assumed if the server reports no size: hosted APIs serve models of at least this size.
_ASSUMED_PARAMETER_COUNT = 7_000_000_000


@dataclass(frozen=True)
class ServerInfo:
    model: str
    dialect: Dialect = "generic"
    parameter_count: int = _ASSUMED_PARAMETER_COUNT
    supports_tools: bool = True


@dataclass(frozen=True)
class ServerUrls:
    base_url: URL

    def get_openai_url(self, path: str) -> URL:
        """A base URL without a path means /v1. Its query, such as Azure's api-version, is kept."""
        return self.base_url.copy_with(path=(self.base_url.path.rstrip("/") or "/v1") + path)

    def get_native_url(self, path: str) -> URL:
        """Return the URL of one of the server's own routes, which are beside /v1."""
        root_path = self.base_url.path.rstrip("/").removesuffix("/v1")
        return self.base_url.copy_with(path=root_path + path)


async def discover_server(http: HttpClient, urls: ServerUrls, model: str | None) -> ServerInfo:
    """Return the description of `model`, or if that is None, of the server's only model."""
    listing = await _fetch_optional(http, urls.get_openai_url("/models"), required=model is None)
    entries = {entry.get("id"): entry for entry in listing.get("data") or ()}
    if model is None:
        if len(entries) != 1:
            message = f"The backend lists {len(entries)} models. Set RAPPORT_BACKEND_MODEL."
            raise UnavailableError(message)
        (model,) = entries
    # llama-server answers to any name with its only model.
    entry: Json = entries.get(model) or next(iter(entries.values()), {})
    if entry.get("owned_by") == "llamacpp":
        properties = await _fetch_optional(http, urls.get_native_url("/props"))
        return ServerInfo(
            model,
            "llama.cpp",
            (entry.get("meta") or {}).get("n_params", _ASSUMED_PARAMETER_COUNT),
            properties.get("chat_template_caps", {}).get("supports_tools", True),
        )
    if "version" in await _fetch_optional(http, urls.get_native_url("/api/version")):
        # Other programs imitate /api/version, so only the model's description identifies Ollama.
        shown = await _fetch_optional(http, urls.get_native_url("/api/show"), {"model": model})
        if "capabilities" in shown:
            size = (shown.get("model_info") or {}).get("general.parameter_count")
            supports_tools = "tools" in shown["capabilities"]
            return ServerInfo(model, "ollama", size or _ASSUMED_PARAMETER_COUNT, supports_tools)
        if model not in entries:  # still to be pulled, so it must be described later
            raise UnknownModelError(f"The backend has no model {model} yet.")
    return ServerInfo(model)


async def _fetch_optional(
    http: HttpClient, url: URL, body: Json | None = None, *, required: bool = False
) -> Json:
    """Return {} if the server lacks or forbids the route, unless it is `required`.

    A temporary failure is raised, since the caller would cache a wrong dialect.
    """
    try:
        return await http.fetch_json(url, body)
    except RequestError as error:
        if required or isinstance(error, ServerDownError | BusyError):
            raise
        return {}
