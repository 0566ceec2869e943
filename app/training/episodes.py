"""Converts stored replies and demonstrations to training episodes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from random import Random
from typing import Any

from app.settings import Settings
from app.store import demonstrations
from app.store.tables import Demonstration, Reply
from model.engine.detokenizer import decode_answer_tokens
from model.errors import PromptError
from model.policies.episodes import (
    Episode,
    GenerationRequest,
    build_request,
    get_training_temperature,
    truncate_history,
)
from model.policies.policy import Policy
from model.types import Message, SamplingParams, ensure_system_prompt


@dataclass(frozen=True)
class EpisodeReader:
    """Builds episodes for `policy`. A history that it cannot render gives None."""

    policy: Policy
    settings: Settings
    # For a policy that is not pretrained: the versions that share its vocabulary.
    compatible_versions: Collection[int] = ()

    def read_logged_reply(self, reply: Reply) -> Episode | None:
        """Return `reply` with its logged token ids, or retokenized if `policy` cannot use them.

        If an excerpt replaced the generation, the episode is the generation.
        """
        is_replaced = reply.source == "excerpt"
        finished = reply.finish_reason == "stop"
        remaining_tokens = self.policy.context_length - len(reply.prompt_ids)
        fits_context = 0 < len(reply.token_ids) <= remaining_tokens
        if not (self._has_compatible_token_ids(reply) and fits_context):
            if is_replaced:
                return None
            return self.tokenize_reply(reply.history, reply.text, reply.sampling, finished=finished)

        sampling = self._get_sampling_params(reply.sampling)
        sampling = replace(sampling, max_tokens=min(sampling.max_tokens, remaining_tokens))
        # Logged log-probs are valid only at the temperature at which they were computed.
        is_same_temperature = sampling.temperature == reply.sampling.get("temperature")
        logprobs = reply.policy_logprobs if is_same_temperature else None
        request = GenerationRequest(reply.history, reply.prompt_ids, sampling)
        episode = Episode(request, reply.token_ids, reply.text, finished, logprobs or None)
        if is_replaced:
            text = "".join(decode_answer_tokens(self.policy.renderer, episode.example))
            return replace(episode, text=text)
        return episode

    def tokenize_reply(
        self,
        history: Sequence[Message],
        text: str,
        sampling: Mapping[str, Any],
        *,
        finished: bool = True,
    ) -> Episode | None:
        """Return an episode without log-probs, for a `text` that `policy` did not sample."""
        try:
            messages = ensure_system_prompt(history, self.settings.system_prompt)
            request = build_request(self.policy, messages, self._get_sampling_params(sampling))
        except PromptError:
            return None
        token_ids = self.policy.renderer.encode_reply(text)
        if not finished:
            token_ids = token_ids[:-1]  # without the end-of-turn token
        token_ids = token_ids[: self.policy.context_length - len(request.prompt_ids)]
        return Episode(request, token_ids, text, finished, None) if token_ids else None

    def read_demonstrations(
        self, dialogues: Sequence[Demonstration], max_count: int, max_tokens: int
    ) -> list[Episode]:
        """Return up to `max_count` replies, taken from `dialogues` in round-robin order.

        The episode that takes the total above `max_tokens` is the last one.
        """
        turns = [
            turn
            for turn_group in zip_longest(*map(_shuffle_trainable_turns, dialogues))
            for turn in turn_group
            if turn
        ]
        episodes = []
        token_count = 0
        for history, text in turns[:max_count]:
            episode = self.tokenize_reply(history, text, {})
            if episode is None:
                continue
            episode = replace(episode, request=truncate_history(self.policy, episode.request))
            episodes.append(episode)
            token_count += len(episode.example.input_ids)
            if token_count > max_tokens:
                break
        return episodes

    def _get_sampling_params(self, logged_params: Mapping[str, Any]) -> SamplingParams:
        """Imported replies have no `logged_params`, so the settings supply the defaults."""
        temperature = logged_params.get("temperature", self.settings.temperature)
        max_tokens = logged_params.get("max_tokens", self.settings.max_reply_tokens)
        return SamplingParams(max_tokens, get_training_temperature(temperature))

    def _has_compatible_token_ids(self, reply: Reply) -> bool:
        if not self.policy.is_pretrained:
            return not reply.imported and reply.version in self.compatible_versions
        if not reply.prompt_ids or reply.base != self.policy.base.fingerprint:
            return False
        # An imported file can contain any ids, and the kernels do not check bounds.
        return max(reply.prompt_ids + reply.token_ids) < self.policy.vocabulary_size


def _shuffle_trainable_turns(dialogue: Demonstration) -> list[tuple[list[Message], str]]:
    """Return the (history, reply) pairs of `dialogue`, in an order that its id determines."""
    messages = [Message(turn["role"], turn["content"]) for turn in dialogue.messages]
    indices = demonstrations.get_trainable_turn_indices(dialogue.messages)
    shuffled_indices = Random(dialogue.id).sample(indices, len(indices))
    return [(messages[:index], messages[index].content) for index in shuffled_indices]
