"""What a chat request specifies besides its messages."""

from dataclasses import dataclass, replace

from app.store.stored_responses import Transcript
from model.types import DEFAULT_CHAT_OPTIONS, ChatOptions, SamplingParams


@dataclass(frozen=True)
class TurnOptions:
    user: str
    sampling: SamplingParams
    learn: bool
    streamed: bool
    chat_options: ChatOptions = DEFAULT_CHAT_OPTIONS
    choice_count: int = 1
    version: int | None = None  # set by an admin to bypass routing
    is_frontend_task: bool = False  # a frontend's own request, such as for a title
    uses_knowledge: bool = True  # False bypasses the selector and RAPPORT_KNOWLEDGE_ONLY
    allows_instructions: bool = True  # False if a program has determined the reply's form
    reports_tokens: bool = False  # the response has token ids or log-probs
    reports_token_ids: bool = False
    frontend_id: str | None = None  # the reply's id in a frontend that stores its own ratings
    conversation_id_prefix: str = "conv-"
    reply_id_prefix: str = "chatcmpl-"
    # If set, it is stored with the reply appended, for a later `previous_response_id`.
    transcript: Transcript | None = None
    allows_truncation: bool = True  # False makes a history that overflows the prompt an error
    # The frontend adds its tools to every chat, so they are dropped if they overflow the prompt.
    has_frontend_tools: bool = False
    has_tool_only_context: bool = False  # only those tools can read the chat's attachments

    @property
    def skip_rules(self) -> bool:
        return self.is_frontend_task or self.version is not None

    def remove_tools(self) -> TurnOptions:
        return replace(self, chat_options=replace(self.chat_options, tools=()))
