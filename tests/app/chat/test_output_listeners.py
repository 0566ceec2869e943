import pytest

from app.chat.output_listeners import ToolCallOrFallbackListener, forward_checked_output
from app.errors import UnavailableError
from model.engine.generation import Delta
from model.types import ChatOptions, Completion, ResponseFormat, SamplingParams

JSON_OPTIONS = ChatOptions(response_format=ResponseFormat())


@pytest.mark.parametrize(
    ("options", "text", "finish_reason", "expected_type"),
    [
        (JSON_OPTIONS, "{}", "stop", Completion),
        (JSON_OPTIONS, "{", "length", Completion),
        (JSON_OPTIONS, '{"a": NaN}', "stop", UnavailableError),
        (JSON_OPTIONS, "Sure: {}", "stop", UnavailableError),
        (ChatOptions(tool_choice="required"), "{}", "stop", UnavailableError),
    ],
)
def test_forward_checked_output_rejects_ignored_option(options, text, finish_reason, expected_type):
    events = []
    completion = Completion([], [], text, finish_reason, SamplingParams(8))
    forward_checked_output(events.append, options, None, completion)
    assert list(map(type, events)) == [expected_type]


def test_tool_call_or_fallback_listener_cancels_long_text():
    events = []
    listener = ToolCallOrFallbackListener(events.append, "No.", lambda: events.append("cancelled"))
    listener(Delta(None, "a" * 200))
    assert not events
    listener(Delta(None, "a"))
    assert events == ["cancelled"]
