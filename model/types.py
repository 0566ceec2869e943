"""Value types shared by serving, the reply log and training."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from math import isnan
from typing import Any, Literal

lazy import numpy as np
lazy from numpy.typing import NDArray

Role = Literal["system", "user", "assistant", "tool"]
FinishReason = Literal["stop", "length", "cancelled"]
type Floats = NDArray[np.floating]
type Indices = NDArray[np.intp]

# Lower temperatures decode greedily, because dividing logits by them risks overflow.
GREEDY_TEMPERATURE_THRESHOLD = 0.01


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True)
class Message:
    role: Role
    content: str
    tool_calls: tuple[ToolCall, ...] = ()  # only in an assistant message
    tool_call_id: str | None = None  # only in a tool message: the call that it is the result of

    @property
    def involves_tools(self) -> bool:
        return self.role == "tool" or bool(self.tool_calls)

    def to_json(self) -> dict[str, Any]:
        """Return `role` and `content`, and the other fields if they are set."""
        fields = asdict(self)
        return {name: value for name, value in fields.items() if value or name == "content"}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Message:
        tool_calls = tuple(ToolCall(**call) for call in fields.get("tool_calls", ()))
        return cls(fields["role"], fields["content"], tool_calls, fields.get("tool_call_id"))


@dataclass(frozen=True)
class Tool:
    """A function that the client offers to call."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # a JSON Schema
    strict: bool = False

    def to_json(self) -> dict[str, Any]:
        """Return the tool in the format of OpenAI's chat API, which chat templates also take."""
        function = {
            "name": self.name,
            "description": self.description,
            "parameters": self.parameters,
        }
        return {
            "type": "function",
            "function": function | ({"strict": True} if self.strict else {}),
        }


@dataclass(frozen=True)
class ResponseFormat:
    """Requires the reply to be JSON."""

    schema: Mapping[str, Any] | None = None  # None allows any object
    name: str = "response"
    strict: bool = False


@dataclass(frozen=True)
class ChatOptions:
    """What determines a reply's prompt and form, besides the messages."""

    tools: tuple[Tool, ...] = ()
    # A request that names a function has "required", and only that function in `tools`.
    tool_choice: Literal["auto", "required"] = "auto"
    parallel_tool_calls: bool = True
    response_format: ResponseFormat | None = None
    continue_final_message: bool = False  # the reply continues the last, assistant, message
    reasoning_effort: str | None = None  # OpenAI's values, such as "none" and "high"

    @property
    def requires_json(self) -> bool:
        """Whether plain text is no valid reply."""
        return self.response_format is not None or self.tool_choice == "required"


DEFAULT_CHAT_OPTIONS = ChatOptions()


def ensure_system_prompt(messages: Sequence[Message], default: str) -> list[Message]:
    """Return `messages`, prefixed with the system prompt `default` unless they contain one."""
    if any(message.role == "system" for message in messages):
        return list(messages)
    return [Message("system", default), *messages]


@dataclass(frozen=True)
class Exchange:
    """A history and the reply to it: the reward model's input."""

    history: tuple[Message, ...]  # may begin with a system message, and ends with a user message
    reply: str
    finished: bool  # False if the reply was truncated at the token limit

    @property
    def prompt(self) -> str:
        """The last user message, or "" if there is none."""
        newest_first = reversed(self.history)
        return next((message.content for message in newest_first if message.role == "user"), "")

    @property
    def earlier_replies(self) -> list[str]:
        return [message.content for message in self.history if message.role == "assistant"]


@dataclass(frozen=True)
class SamplingParams:
    """The sampling parameters of one reply. The field names are stored in the reply log."""

    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # 0 disables top-k
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | None = None
    stop: tuple[str, ...] = ()
    ignore_eos: bool = False
    top_logprobs: int = 0
    min_p: float = 0.0  # masks tokens below this fraction of the highest probability
    repetition_penalty: float = 1.0  # on the prompt's and the reply's tokens, as in transformers
    # The fields that neither the request nor the operator set. A model's own defaults replace them.
    unset_fields: tuple[str, ...] = ()

    def apply_defaults(self, defaults: Mapping[str, Any]) -> SamplingParams:
        """Return a copy in which each of `unset_fields` has its value in `defaults`, if any."""
        values = {name: defaults[name] for name in self.unset_fields if name in defaults}
        return replace(self, **values)

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY_TEMPERATURE_THRESHOLD

    @property
    def uses_top_k_top_p(self) -> bool:
        return not self.is_greedy and (self.top_k > 0 or self.top_p < 1)

    @property
    def uses_logit_processors(self) -> bool:
        """Whether the sampler's distribution differs from the policy's at `temperature`."""
        shifts_logits = bool(self.logit_bias or self.frequency_penalty or self.presence_penalty)
        is_penalized = self.repetition_penalty != 1
        return shifts_logits or is_penalized or self.uses_top_k_top_p or self.min_p > 0

    @property
    def is_deterministic(self) -> bool:
        return self.is_greedy or self.seed is not None

    @property
    def scoring_temperature(self) -> float:
        """The temperature of the reported log-probs: 1 for greedy decoding."""
        return 1.0 if self.is_greedy else self.temperature


@dataclass(frozen=True)
class Token:
    id: int
    policy_logprob: float  # at the temperature, before penalties, top-k and top-p; NaN if unknown
    sampler_logprob: float  # under the distribution that the token was sampled from
    top_logprobs: tuple[tuple[int, float], ...] = ()  # (token id, sampler log-prob), descending


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Completion:
    """A generated reply, with the exact tokens and parameters that produced it."""

    prompt_ids: list[int]
    tokens: list[Token]
    text: str  # without the reasoning and the tool calls, which `tokens` includes
    finish_reason: FinishReason
    sampling: SamplingParams
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reported_usage: Usage | None = None  # from a backend that returns no token ids
    reported_logprobs: tuple[Mapping[str, Any], ...] = ()  # likewise, in OpenAI's format
    dropped_message_count: int = 0  # the oldest messages, which overflowed a backend's context

    @property
    def usage(self) -> Usage:
        return self.reported_usage or Usage(len(self.prompt_ids), len(self.tokens))

    def to_message(self) -> Message:
        return Message("assistant", self.text, self.tool_calls)

    @property
    def token_ids(self) -> list[int]:
        return [token.id for token in self.tokens]

    @property
    def policy_logprobs(self) -> list[float]:
        """One log-prob per token, or an empty list if the backend did not report them."""
        logprobs = [token.policy_logprob for token in self.tokens]
        return [] if any(map(isnan, logprobs)) else logprobs


@dataclass(frozen=True)
class TokenizedExample:
    """A prompt and the reply tokens to score or train on."""

    prompt_ids: list[int]
    token_ids: list[int]
    decoder_input_ids: list[int] | None = None  # replace `token_ids` as input (scheduled sampling)

    @property
    def input_ids(self) -> list[int]:
        """The model's input: the prompt, and the reply without its last token."""
        return self.prompt_ids + (self.decoder_input_ids or self.token_ids)[:-1]


@dataclass(frozen=True)
class Dialogue:
    """A conversation for offline training. A plain sequence is a single assistant message."""

    messages: tuple[Message, ...]
    target_indices: tuple[int, ...]  # of the replies to train on

    @classmethod
    def from_sequence(cls, text: str) -> Dialogue:
        return cls((Message("assistant", text),), (0,))

    @classmethod
    def from_exchange(cls, message: str, reply: str) -> Dialogue:
        return cls((Message("user", message), Message("assistant", reply)), (1,))

    def iter_exchanges(self) -> Iterator[tuple[tuple[Message, ...], str]]:
        """Yield (history, reply) for each target reply."""
        for index in self.target_indices:
            yield self.messages[:index], self.messages[index].content
