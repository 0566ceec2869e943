"""Greedy replies to fixed questions, cached so that the reference policy generates each once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from model.nn.lora import LoraAdapter
from model.policies.episodes import Episode, build_question_requests, generate_episodes
from model.policies.policy import Policy
from model.types import SamplingParams

type CachedReply = tuple[list[int], str, bool]  # token ids, text, and whether it is finished


@dataclass
class GreedyReplyCache:
    """The replies of one adapter of one policy, under one system prompt."""

    replies: dict[str, CachedReply] = field(default_factory=dict)

    def generate_replies(
        self,
        policy: Policy,
        adapter: LoraAdapter | None,
        system_prompt: str,
        questions: Sequence[str],
        max_tokens: int,
    ) -> list[Episode]:
        """Return an episode without log-probs for each of `questions`."""
        # At temperature 0, each request would recompute the system prompt's keys and values.
        sampling = SamplingParams(max_tokens, top_k=1)
        requests = build_question_requests(policy, system_prompt, questions, sampling)
        keys = [f"{max_tokens}:{question}" for question in questions]
        missing = {
            key: request
            for key, request in zip(keys, requests, strict=True)
            if key not in self.replies
        }
        if missing:
            episodes = generate_episodes(policy, list(missing.values()), adapter)
            for key, episode in zip(missing, episodes, strict=True):
                self.replies[key] = episode.token_ids, episode.text, episode.finished
        return [
            Episode(request, *self.replies[key], logprobs=None)
            for key, request in zip(keys, requests, strict=True)
        ]
