"""The blocking work before generation: moderation, rules, selection, rendering and beam search."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from jsonschema_rs import Validator

from app.chat.handoff import revise_plan_for_handoff
from app.chat.history import History
from app.chat.instructions import InstructionChooser
from app.chat.moderation import Moderator
from app.chat.passages_file import watch_passages_file
from app.chat.prompting import (
    adapt_request,
    check_chat_options,
    compile_constraint,
    compile_validator,
)
from app.chat.reply_plan import ReplyPlan
from app.chat.rules.loader import read_rules
from app.chat.selection import plan_default_reply, plan_reply
from app.chat.turn_options import TurnOptions
from app.chat.watched_file import WatchedFile
from app.data_directory import RULES_FILE
from app.knowledge.index import KnowledgeIndex
from app.serving.loader import LoadedVersion
from app.settings import Settings
from app.store.database import Database
from app.store.live_settings import load_live_settings
from model.engine.engine import Engine
from model.engine.json_constraint import JsonConstraint
from model.errors import PromptTooLongError
from model.moderation.classifier import MessageLabel
from model.policies.instructions import InstructionChoice, add_instructions
from model.policies.policy import Policy
from model.policies.selector.encoders import load_search_encoder
from model.policies.transformer.rag_prompt import add_passages
from model.policies.transformer.turns import remove_earlier_reasoning
from model.text.renderer import Prompt
from model.types import (
    DEFAULT_CHAT_OPTIONS,
    ChatOptions,
    Message,
    SamplingParams,
    Token,
    TokenizedExample,
    ensure_system_prompt,
)

_CRISIS_INTENT = "crisis"
# In place of the prefill that grounds a local model's reply, which a backend can't be given.
_GROUNDING_INSTRUCTION = "\nAnswer the last message from this reference alone, and add no facts."


@dataclass(frozen=True)
class PreparedRequest:
    loaded_version: LoadedVersion
    plan: ReplyPlan
    prompt: Prompt  # without ids unless the reply is generated
    sampling: SamplingParams
    learnable: bool  # False if the user opted out, or the history contains a crisis message
    beam_search_tokens: list[Token] | None = None  # the complete reply, if beam search ran
    chat_options: ChatOptions = DEFAULT_CHAT_OPTIONS  # those that the prompt was rendered with
    constraint: JsonConstraint | None = None  # for the local engine
    validator: Validator | None = None  # for a remote server, which may ignore the schema
    instructions: InstructionChoice | None = None  # only for a frozen model

    @property
    def instructed_messages(self) -> Sequence[Message]:
        """What a frozen model receives.

        The log holds `prompt.messages`, from which a local model learns to need no instructions.
        """
        if self.instructions is None:
            return self.prompt.messages
        return add_instructions(self.prompt.messages, self.instructions.texts)


class RequestPreprocessor:
    def __init__(self, settings: Settings, database: Database, knowledge: KnowledgeIndex) -> None:
        self._settings = settings
        self._database = database
        self._knowledge = knowledge
        load_encoder = cache(partial(load_search_encoder, settings.reward_encoder))
        self._rules_file = WatchedFile(
            settings.rules_file or settings.data_dir / RULES_FILE,
            partial(read_rules, encoder=load_encoder),
            required=settings.rules_file is not None,
        )
        self._passages_file = watch_passages_file(settings, database)
        self._instruction_chooser = InstructionChooser(settings)
        self._moderator = Moderator(settings, database)

    def list_file_errors(self) -> list[str]:
        """Return the error messages of the operator's files and of the moderation models."""
        watched_files = (self._rules_file, self._passages_file, self._instruction_chooser.file)
        files = [file for file in watched_files if file]
        for file in files:
            file.get_content()  # reloads a modified file
        file_errors = [file.error_message for file in files if file.error_message]
        return file_errors + self._moderator.list_errors()

    def prepare_request(
        self, history: History, loaded_version: LoadedVersion, options: TurnOptions, engine: Engine
    ) -> PreparedRequest:
        """Return the plan of the reply to `history`, with its prompt if it is to be generated.

        If the policy is on the CPU, the moderation models run on `engine`'s thread.
        """
        check_chat_options(options.chat_options, loaded_version.policy)
        settings = load_live_settings(self._database, self._settings)
        label: MessageLabel = "normal"
        plan = None
        if not options.skip_rules:
            label = self._classify_last_message(history.messages, loaded_version.policy, engine)
            plan = self._plan_scripted_reply(history.messages, label, options.chat_options)
        is_crisis = label == "crisis" or self._moderator.contains_crisis_reply(history.messages)
        is_learnable = options.learn and history.learnable and not is_crisis
        plan = plan or self._select_reply(
            history.messages, loaded_version, options, settings, is_learnable
        )
        if label != "crisis":
            plan = revise_plan_for_handoff(plan, history, options, settings)
        messages = ensure_system_prompt(
            remove_earlier_reasoning(history.messages, options.chat_options), settings.system_prompt
        )
        prepared = PreparedRequest(
            loaded_version, plan, Prompt(tuple(messages), []), options.sampling, is_learnable
        )
        if not plan.is_generated:
            return prepared
        if loaded_version.policy.is_frozen:
            instructions = self._instruction_chooser.choose_instructions(
                loaded_version.instructions, history, options, learnable=is_learnable
            )
            prepared = replace(prepared, instructions=instructions)
        return self._prepare_generation(prepared, options)

    def _classify_last_message(
        self, messages: Sequence[Message], policy: Policy, engine: Engine
    ) -> MessageLabel:
        """Return the label of the last of `messages`, or "normal" if the user didn't write it."""
        last_message = messages[-1]
        if last_message.role != "user":
            return "normal"
        cpu_engine = engine if policy.device.type == "cpu" else None
        label = self._moderator.classify_message(last_message.content, cpu_engine)
        # Such a policy cannot generate a toxic reply, and has the operator's own fallback reply.
        return "normal" if label == "abuse" and policy.serves_only_approved_text else label

    def _plan_scripted_reply(
        self, messages: Sequence[Message], label: MessageLabel, chat_options: ChatOptions
    ) -> ReplyPlan | None:
        """Return a rule's or moderation's reply, if any.

        A rule takes precedence over `label`, but only the intent `_CRISIS_INTENT` over a crisis.
        """
        rule_engine = None if chat_options.requires_json else self._rules_file.get_content()
        reply = rule_engine.generate_reply(messages) if rule_engine else None
        if reply and (label != "crisis" or reply.intent == _CRISIS_INTENT):
            rule = {"intent": reply.intent, "slots": reply.slots, "complete": reply.complete}
            return ReplyPlan("rule", reply.text, rule)
        if label == "crisis":
            return ReplyPlan("moderation", self._settings.crisis_reply)
        if label == "abuse":
            return ReplyPlan("moderation", self._settings.calm_reply)
        return None

    def _select_reply(
        self,
        messages: Sequence[Message],
        loaded_version: LoadedVersion,
        options: TurnOptions,
        settings: Settings,
        is_learnable: bool,
    ) -> ReplyPlan:
        if not options.uses_knowledge:
            has_generator = loaded_version.policy.has_generator
            return plan_default_reply(settings, declines=not has_generator)
        if self._passages_file:
            self._passages_file.get_content()  # stores a modified file
        plan = plan_reply(
            self._knowledge.refresh(),
            messages,
            loaded_version,
            options.sampling,
            settings,
            is_learnable=is_learnable,
        )
        offers_tools = options.chat_options.tools and loaded_version.policy.supports_tools
        if plan.source == "fallback" and offers_tools:
            return replace(plan, source="generated", text="", fallback_reply=plan.text)
        return plan

    def _prepare_generation(
        self, prepared: PreparedRequest, options: TurnOptions
    ) -> PreparedRequest:
        """Return `prepared` with its prompt's ids, or as the excerpt if that overflows a prompt."""
        policy = prepared.loaded_version.policy
        excerpt = prepared.plan.text
        messages: Sequence[Message] = prepared.prompt.messages
        if excerpt:
            passages = [excerpt, _GROUNDING_INSTRUCTION] if policy.is_frozen else [excerpt]
            messages = add_passages(messages, passages)
            options = options.remove_tools()
        messages, chat_options = adapt_request(messages, options.chat_options, policy)
        validator = compile_validator(chat_options, options.chat_options, policy)
        if policy.is_frozen:  # its server renders the messages
            prompt = Prompt(tuple(messages), [])
            return replace(prepared, prompt=prompt, chat_options=chat_options, validator=validator)
        max_prompt_tokens = policy.get_prompt_budget(prepared.sampling)
        try:
            prompt = policy.renderer.render_prompt(messages, max_prompt_tokens, chat_options)
        except PromptTooLongError:
            if chat_options.tools and options.has_frontend_tools:
                if (fallback_reply := prepared.plan.fallback_reply) is not None:
                    plan = replace(prepared.plan, source="fallback", text=fallback_reply)
                    return replace(prepared, plan=plan)
                return self._prepare_generation(prepared, options.remove_tools())
            if not excerpt:
                raise
            return replace(prepared, plan=replace(prepared.plan, source="excerpt"))
        sampling = prepared.sampling.apply_defaults(policy.sampling_defaults)
        prepared = replace(
            prepared,
            prompt=prompt,
            sampling=policy.clamp_max_tokens(sampling, len(prompt.ids)),
            chat_options=chat_options,
            constraint=compile_constraint(chat_options, options.chat_options, policy),
            validator=validator,
        )
        if policy.supports_beam_search and self._settings.beams > 1:
            return self._run_beam_search(prepared)
        return prepared

    def _run_beam_search(self, prepared: PreparedRequest) -> PreparedRequest:
        """Return `prepared` with `beam_search_tokens` set."""
        policy = prepared.loaded_version.policy
        adapter = prepared.loaded_version.adapter
        token_ids = policy.search_reply(
            prepared.prompt.ids,
            adapter,
            self._settings.beams,
            prepared.sampling.max_tokens,
            self._settings.backward_weight,
        )
        example = TokenizedExample(prepared.prompt.ids, token_ids)
        logprobs = policy.compute_logprobs(example, 1.0, adapter)
        tokens = [
            Token(token_id, logprob, logprob)
            for token_id, logprob in zip(token_ids, logprobs, strict=True)
        ]
        # Logged with temperature 0, so that training does not treat the reply as a sample.
        greedy_sampling = replace(prepared.sampling, temperature=0)
        return replace(prepared, sampling=greedy_sampling, beam_search_tokens=tokens)
