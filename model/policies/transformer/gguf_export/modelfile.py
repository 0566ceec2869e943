"""Ollama's Modelfile. Ollama renders Go templates, and ignores the Jinja template in a GGUF."""

import json
import sys
from dataclasses import dataclass

from model.policies.transformer.gguf_export.errors import UnsupportedGgufError
from model.text.renderer import Renderer
from model.types import Message

_PROBE = "TEXTPROBE"


@dataclass(frozen=True)
class ServingDefaults:
    """What the server applies to a request that doesn't specify it."""

    system_prompt: str
    temperature: float
    top_p: float
    context_length: int


def format_modelfile(model_file_name: str, renderer: Renderer, defaults: ServingDefaults) -> str:
    """Return a Modelfile with the prompts of `renderer` and the server's sampling."""
    parameters: list[tuple[str, object]] = [
        ("temperature", defaults.temperature),
        ("top_p", defaults.top_p),
        ("top_k", 0),  # Ollama's default is 40
        ("repeat_penalty", 1),  # Ollama's default of 1.1 changes even a greedy reply
        ("num_ctx", defaults.context_length),
    ]
    for token_id in sorted(renderer.stop_ids):
        parameters.append(("stop", f'"{renderer.tokenizer.id_to_token(token_id)}"'))
    lines = [
        f"FROM ./{model_file_name}",
        f'TEMPLATE """{_build_go_template(renderer, defaults.system_prompt)}"""',
        *(f"PARAMETER {name} {value}" for name, value in parameters),
    ]
    return "\n".join(lines) + "\n"


def _build_go_template(renderer: Renderer, system_prompt: str) -> str:
    """Return a template that joins messages with the text that `renderer` puts between them."""
    separators = _list_separators(renderer, exchange_count=1)
    start, after_system, after_user, after_reply, end = separators
    for exchange_count in (0, 2):
        expected = [start, after_system, *[after_user, after_reply] * exchange_count, end]
        if _list_separators(renderer, exchange_count) != expected:
            raise UnsupportedGgufError("its chat template formats a turn by its position")
    # The system prompt is a Go literal, since a SYSTEM line has no escape for three quotes.
    return "".join(
        [
            _format_action("%s", start),
            _format_action("or .System %s", system_prompt),
            _format_action("%s", after_system),
            "{{ range .Messages }}",
            '{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }}',
            _format_action("%s", after_user),
            "{{ .Content }}",
            _format_action("%s", after_reply),
            "{{ end }}{{ end }}",
            _format_action("%s", end),
        ]
    )


def _list_separators(renderer: Renderer, exchange_count: int) -> list[str]:
    """Return the text around the messages of a prompt with `exchange_count` earlier exchanges."""
    exchange = [Message("user", _PROBE), Message("assistant", _PROBE)]
    messages = [Message("system", _PROBE), *exchange * exchange_count, Message("user", _PROBE)]
    prompt = renderer.render_prompt(messages, sys.maxsize)
    separators = renderer.tokenizer.decode(prompt.ids, skip_special_tokens=False).split(_PROBE)
    if len(separators) != len(messages) + 1:
        raise UnsupportedGgufError("its chat template omits or repeats messages")
    return separators


def _format_action(pipeline: str, text: str) -> str:
    """Return a Go template action, with `text` as the string literal at `%s` in `pipeline`."""
    return "{{ " + pipeline % json.dumps(text, ensure_ascii=False) + " }}"
