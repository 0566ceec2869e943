"""The path of a chat request: admission, routing, preprocessing, generation and logging."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from app.chat.admission import Admission, admit_user
from app.chat.history import (
    History,
    create_history,
    get_character_limit,
    load_history,
    truncate_messages,
)
from app.chat.in_flight import InFlightRegistry, InFlightRequest
from app.chat.preprocessing import PreparedRequest, RequestPreprocessor
from app.chat.reply_log import build_reply, is_missing_context
from app.chat.reply_setup import create_generation, create_stream, emit_fixed_reply
from app.chat.response_stream import ResponseStream
from app.chat.turn_options import TurnOptions
from app.errors import BusyError, RequestError, UnavailableError
from app.openmp import release_openmp_pool
from app.serving.backends.dispatcher import BackendDispatcher
from app.serving.routing import route_request
from app.serving.version_manager import ActiveVersions, VersionManager
from app.settings import Settings
from app.store import conversations, stored_responses, users
from app.store.conversations import ConversationRef
from app.store.database import REQUEST_WRITE_TIMEOUT_SECONDS, Database
from app.store.readiness import ReadinessProbe
from app.store.stored_responses import Transcript
from app.store.tables import Reply
from model.engine.engine import EngineClosedError, EngineFullError
from model.engine.generation import Generation
from model.errors import PromptError, PromptTooLongError
from model.types import Completion, Message

# After a client stops a reply, its next request can arrive before the disconnect is detected.
DISCONNECT_GRACE_SECONDS = 2

_MISSING_CONTEXT_WARNING_SECONDS = 3600
_MISSING_CONTEXT_WARNING = (
    "Open WebUI offered its knowledge, files or web search as tools, which the model can't call or"
    " which exceed RAPPORT_CONTEXT_TOKENS. Those replies lack them and aren't trained on. In Open"
    " WebUI's advanced parameters for this model, set Function Calling: Legacy."
)


class ChatService:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        version_manager: VersionManager,
        preprocessor: RequestPreprocessor,
        backend: BackendDispatcher,
    ) -> None:
        self._settings = settings
        self._database = database
        self._version_manager = version_manager
        self.preprocessor = preprocessor
        self.backend = backend
        if (policy := version_manager.live_version.policy).has_generator:
            # An empty batch allocates the KV cache, so that an allocation failure stops start-up.
            self.backend.submit(policy, [])
        self.in_flight = InFlightRegistry()
        self.readiness = ReadinessProbe(database)
        # Separate pools: neither a burst of prompts nor writes that wait for a lock may exhaust
        # the default executor, on which ratings and reads run.
        self._prepare_executor = ThreadPoolExecutor(thread_name_prefix="prepare")
        self._write_executor = ThreadPoolExecutor(thread_name_prefix="store")
        self._warning_deadline = 0.0

    def list_problems(self) -> list[str]:
        """Return what the operator should fix, as this replica has seen it."""
        problems = self.preprocessor.list_file_errors()
        if time.monotonic() < self._warning_deadline:
            problems.append(_MISSING_CONTEXT_WARNING)
        if self.backend.error_message:
            problems.append(self.backend.error_message)
        return problems

    async def complete_messages(
        self, messages: list[Message], options: TurnOptions, field_name: str = "messages"
    ) -> ResponseStream:
        """Start the reply to `messages`, a history that the client stores."""
        with self.in_flight.register_request() as request:
            return await self._start_turn(request, History(messages), options, field_name)

    async def continue_conversation(
        self,
        conversation_id: str | None,
        message: str | None,
        options: TurnOptions,
        expected_reply_id: str | None = None,
    ) -> ResponseStream:
        """Start a reply in a stored conversation, which is created if `conversation_id` is None.

        If `message` is None, regenerate the conversation's last reply.
        """
        if conversation_id is None:
            history = create_history(message or "", options.conversation_id_prefix)
            with self.in_flight.register_request() as request:
                return await self._start_turn(request, history, options, "message")

        live_policy = self._version_manager.live_version.policy
        max_characters = get_character_limit(live_policy.context_length)

        def read_history() -> History:
            with self._database.read() as session:
                return load_history(
                    session,
                    conversation_id,
                    options.user,
                    message,
                    expected_reply_id,
                    max_characters,
                )

        await self.wait_until_logged(conversation_id, DISCONNECT_GRACE_SECONDS)
        with self.in_flight.register_request(conversation_id) as request:
            history = await asyncio.to_thread(read_history)
            return await self._start_turn(request, history, options, "message")

    async def wait_until_logged(
        self, subject_id: str, timeout_seconds: float | None = None
    ) -> None:
        """Wait until the turn of a reply id or conversation id is stored or discarded.

        `timeout_seconds` applies to a turn that is generating. A cancelled one gets longer.
        """
        await self.in_flight.wait_for_subject(subject_id, timeout_seconds)

    async def close(self) -> None:
        await asyncio.to_thread(self.backend.close)
        await self.in_flight.wait_for_all()

    async def _start_turn(
        self, request: InFlightRequest, history: History, options: TurnOptions, field_name: str
    ) -> ResponseStream:
        """Start generating and return the stream. An invalid prompt is blamed on `field_name`."""
        request.reserved_slot_count = options.choice_count
        try:
            # Checked first, so that a rejected request costs no preprocessing.
            self.backend.check_capacity(self.in_flight.reserved_slot_count)
            admission = await self._admit_user(options.user)
            prepared = await asyncio.wrap_future(
                self._prepare_executor.submit(
                    self._prepare_request, history, options, admission.active_versions
                )
            )
            stream = create_stream(history, prepared, options)
            self._start_replies(stream, prepared, options)
        except EngineFullError as error:
            raise BusyError("The server is busy. Try again in a moment.") from error
        except EngineClosedError as error:
            raise UnavailableError("The server is shutting down.") from error
        except PromptError as error:
            code = "context_length_exceeded" if isinstance(error, PromptTooLongError) else None
            raise RequestError(f"{field_name}: {error}.", field_name, code) from error

        async def log_completion(choice_index: int, completion: Completion) -> None:
            served = prepared
            if stream.generations:  # a backend drops the tools that overflow its context
                chat_options = stream.generations[choice_index].chat_options
                served = replace(prepared, chat_options=chat_options)
            if is_missing_context(served, options):
                self._warning_deadline = time.monotonic() + _MISSING_CONTEXT_WARNING_SECONDS
            reply = build_reply(self._settings, history, served, options, completion)
            reply.id = stream.metadata.reply_ids[choice_index]
            if transcript := options.transcript:
                limit = get_character_limit(prepared.loaded_version.policy.context_length)
                messages = [*truncate_messages(transcript.messages, limit), completion.to_message()]
                transcript = replace(transcript, messages=messages)
            await self._store_reply(reply, admission.user_id, history.conversation_ref, transcript)

        self.in_flight.start_stream(request, stream, stream.run(log_completion))
        return stream

    async def _admit_user(self, user: str) -> Admission:
        future = self._write_executor.submit(
            admit_user,
            self._database,
            self._version_manager,
            user,
            local_only=self._settings.local_only,
        )
        try:
            # Includes the executor's queue, which grows while another process holds the write lock.
            return await asyncio.wait_for(
                asyncio.wrap_future(future), REQUEST_WRITE_TIMEOUT_SECONDS
            )
        except TimeoutError as error:
            raise UnavailableError("The database is unavailable.") from error

    def _prepare_request(
        self, history: History, options: TurnOptions, active_versions: ActiveVersions
    ) -> PreparedRequest:
        """Route the request to a version and preprocess it. Blocks."""
        if options.version is None:
            conversation_key = history.get_conversation_key(options.user)
            loaded_version = route_request(
                active_versions, self._settings, options.user, conversation_key
            )
        else:
            loaded_version = self._version_manager.load_version(options.version)
        policy = loaded_version.policy
        token_ids = options.sampling.logit_bias if policy.has_tokenizer else {}
        if any(token_id >= policy.vocabulary_size for token_id in token_ids):
            max_token_id = policy.vocabulary_size - 1
            raise RequestError(f"logit_bias: token ids go up to {max_token_id}.", "logit_bias")
        if options.reports_token_ids and policy.is_frozen:
            raise RequestError("return_token_ids: a backend returns none.", "return_token_ids")
        messages = truncate_messages(history.messages, get_character_limit(policy.context_length))
        prepared = self.preprocessor.prepare_request(
            replace(history, messages=messages), loaded_version, options, self.backend.local.engine
        )
        release_openmp_pool()  # a search runs encoders on this thread
        is_truncated = _count_turns(prepared.prompt.messages) < _count_turns(history.messages)
        if is_truncated and not options.allows_truncation:
            message = "truncation: is disabled, and the input exceeds the model's context."
            raise RequestError(message, "truncation", "context_length_exceeded")
        return prepared

    def _start_replies(
        self, stream: ResponseStream, prepared: PreparedRequest, options: TurnOptions
    ) -> None:
        """Emit the reply that preprocessing produced, or else submit to the backend."""
        choice_indices = range(options.choice_count)
        if not prepared.plan.is_generated:
            for choice_index in choice_indices:
                emit_fixed_reply(stream, choice_index, prepared, options)
            return
        for choice_index in choice_indices:
            stream.generations.append(create_generation(stream, choice_index, prepared, options))
        if prepared.beam_search_tokens:
            for generation in stream.generations:
                assert isinstance(generation, Generation)
                generation.emit_tokens(prepared.beam_search_tokens)
        else:
            self.backend.submit(prepared.loaded_version.policy, stream.generations)

    async def _store_reply(
        self,
        reply: Reply,
        user_id: int,
        conversation_ref: ConversationRef | None,
        transcript: Transcript | None,
    ) -> None:
        """Commit `reply`, unless `user_id` was erased while it was being generated."""
        deadline = time.monotonic() + REQUEST_WRITE_TIMEOUT_SECONDS  # includes the executor's queue

        def write_reply() -> None:
            with self._database.write(deadline - time.monotonic()) as session:
                users.check_not_erased(session, user_id)
                conversations.log_reply(session, reply, conversation_ref)
                if transcript:
                    stored_responses.add_transcript(session, reply.id, transcript)

        await asyncio.wrap_future(self._write_executor.submit(write_reply))


def _count_turns(messages: Sequence[Message]) -> int:
    return sum(message.role != "system" for message in messages)
