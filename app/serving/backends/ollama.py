"""Detects a context overflow in Ollama, whose OpenAI route silently truncates the prompt."""

import json
from contextlib import suppress

from app.serving.backends.discovery import ServerUrls
from app.serving.backends.http_client import HttpClient, Json

# Upper bounds on the tokens that a chat template adds.
_TEMPLATE_TOKENS = 256
_TEMPLATE_TOKENS_PER_MESSAGE = 8


class OllamaContextCheck:
    def __init__(self, http: HttpClient, urls: ServerUrls) -> None:
        self._http = http
        self._urls = urls
        self._context_length = 0  # known only once Ollama has loaded the model

    async def check_prompt_fits(self, body: Json) -> None:
        """Raise Ollama's `RequestError` if the prompt in the OpenAI request `body` overflows.

        A prompt that might overflow is first sent to the native route, which can refuse it. That
        costs one token, since the real request then finds the prompt in Ollama's cache.
        """
        prompt = {"messages": body["messages"], "tools": body.get("tools")}
        if _get_token_upper_bound(prompt) < self._context_length:
            return
        native_body = prompt | {
            "model": body["model"],
            "messages": [_convert_message(message) for message in body["messages"]],
            "stream": False,
            "truncate": False,
            "options": {"num_predict": 1},
        }
        await self._http.fetch_json(self._urls.get_native_url("/api/chat"), native_body)
        loaded = await self._http.fetch_json(self._urls.get_native_url("/api/ps"))
        for model in loaded.get("models") or ():
            if model["name"].lower() in (body["model"].lower(), f"{body['model']}:latest".lower()):
                self._context_length = model.get("context_length", 0)


def _get_token_upper_bound(prompt: Json) -> int:
    """A token has at least one byte."""
    byte_count = len(json.dumps(prompt, ensure_ascii=False).encode(errors="replace"))
    return byte_count + _TEMPLATE_TOKENS + _TEMPLATE_TOKENS_PER_MESSAGE * len(prompt["messages"])


def _convert_message(message: Json) -> Json:
    """The native route takes a tool call's arguments as an object."""
    calls = []
    for call in message.get("tool_calls", ()):
        with suppress(ValueError):  # the OpenAI route then rejects them
            arguments = json.loads(call["function"]["arguments"])
            calls.append({"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}
