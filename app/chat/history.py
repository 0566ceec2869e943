"""The history that a reply continues: a client's own messages, or a stored conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import uuid4

from sqlalchemy.orm import Session

from app.errors import ConflictError
from app.store import conversations, handoffs
from app.store.conversations import ConversationRef
from model.types import Message

_MAX_TURNS = 200  # bounds the cost of loading a long conversation
_MAX_CHARACTERS_PER_TOKEN = 8  # about twice the average of English text
_MIN_CHARACTER_LIMIT = 32_768  # rules also read the history, whatever the model's context is


@dataclass(frozen=True)
class History:
    messages: Sequence[Message]
    learnable: bool = True
    conversation_ref: ConversationRef | None = None
    is_handed_off: bool = False  # a person has joined, so the bot does not answer

    def get_conversation_key(self, user: str) -> str:
        """Return the routing key, which is the same in every turn of a conversation."""
        if self.conversation_ref:
            return self.conversation_ref.conversation_id
        # A client that stores the history itself repeats its first message in every turn.
        user_texts = (message.content for message in self.messages if message.role == "user")
        return user + next(user_texts, "")


def get_character_limit(context_tokens: int) -> int:
    """Return the size limit of earlier turns. Tokens don't bound it: U+FDD0 encodes to none."""
    return max(_MIN_CHARACTER_LIMIT, _MAX_CHARACTERS_PER_TOKEN * context_tokens)


def truncate_messages(messages: Sequence[Message], max_characters: int) -> Sequence[Message]:
    """Drop the oldest turns until those before the last user message fit in `max_characters`.

    System messages are kept and not counted.
    """
    user_indices = [index for index, message in enumerate(messages) if message.role == "user"]
    start_index = user_indices[-1] if user_indices else 0
    character_count = 0
    for index in reversed(range(start_index)):
        message = messages[index]
        if message.role != "system":
            character_count += len(message.content)
        if character_count > max_characters:
            system_messages = [
                earlier for earlier in messages[:start_index] if earlier.role == "system"
            ]
            return [*system_messages, *messages[start_index:]]
        if message.role == "user":
            start_index = index
    return messages


def create_history(message: str, id_prefix: str) -> History:
    conversation_ref = ConversationRef(f"{id_prefix}{uuid4().hex}", is_new=True)
    return History([Message("user", message)], conversation_ref=conversation_ref)


def load_history(
    session: Session,
    conversation_id: str,
    user: str,
    message: str | None,
    expected_reply_id: str | None,
    max_characters: int,
) -> History:
    """Load a stored conversation. If `message` is None, its last reply is to be regenerated."""
    conversations.get_conversation(session, conversation_id, user)
    last_reply_id = conversations.check_last_reply(session, conversation_id, expected_reply_id)
    # A turn with `learn` false is in the prompt of every later reply, so those are excluded too.
    learnable = conversations.is_learnable(session, conversation_id, _MAX_TURNS)
    conversation_ref = ConversationRef(conversation_id, expected_reply_id=expected_reply_id)
    with conversations.stream_turns(session, conversation_id, _MAX_TURNS) as turns:
        if message is None:
            if last_reply_id is None:
                raise ConflictError("This conversation has no reply yet.", "conversation_id")
            last_turn = next(turns)
            if last_turn.source == "human":
                raise ConflictError(
                    "A person wrote the last reply, so it can't be regenerated.",
                    "conversation_id",
                    "stale_conversation",
                )
            conversation_ref = ConversationRef(
                conversation_id, replaced_reply_id=last_reply_id, expected_reply_id=last_reply_id
            )
            newest_first = [Message(**last_turn.messages[-1])]
        else:
            newest_first = [Message("user", message)]
        character_count = 0
        for turn in turns:
            user_message = Message(**turn.messages[-1])
            character_count += len(user_message.content) + len(turn.text)
            if character_count > max_characters:
                break
            newest_first += [Message("assistant", turn.text), user_message]
    is_handed_off = handoffs.is_handed_off(session, conversation_id)
    return History(newest_first[::-1], learnable, conversation_ref, is_handed_off)
