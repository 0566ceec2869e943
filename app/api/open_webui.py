"""Recognizes Open WebUI's own requests and tools. The markers are those of its version 0.12.4."""

from collections.abc import Sequence

from model.types import Message, Tool

# Its default prompts for titles, tags, follow-ups and searches contain both.
_TASK_PROMPT_PREFIX = "### Task:"
_TASK_PROMPT_MARKER = "<chat_history>"
# It offers these only if the chat has attached knowledge or files, or has web search turned on.
_CONTEXT_TOOL_NAMES = frozenset({"list_knowledge", "query_chat_files", "search_web"})
# One for each group of tools that it adds to every chat, since an admin can turn off any group.
_BUILTIN_TOOL_NAMES = frozenset(
    {
        "calculate_timestamp",
        "query_knowledge_files",
        "search_chats",
        "search_memories",
        "search_notes",
    }
)


def is_task_prompt(prompt: str) -> bool:
    return prompt.startswith(_TASK_PROMPT_PREFIX) and _TASK_PROMPT_MARKER in prompt


def has_builtin_tools(tools: Sequence[Tool]) -> bool:
    return any(tool.name in _BUILTIN_TOOL_NAMES for tool in tools)


def has_tool_only_context(messages: Sequence[Message], tools: Sequence[Tool]) -> bool:
    """Return whether the chat refers to content that only a call of `tools` can read."""
    if not has_builtin_tools(tools):
        return False
    text = "\n".join(message.content for message in messages)
    if "<attached_knowledge>" in text or any(tool.name in _CONTEXT_TOOL_NAMES for tool in tools):
        return True
    # By default, an uploaded file's passages are also in the prompt, each as a <source>.
    return "<attached_files>" in text and "<source id=" not in text
