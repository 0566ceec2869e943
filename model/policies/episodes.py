"""Episodes, the unit of training and evaluation: a generation request and its reply."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from model.errors import PromptTooLongError
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.policies.transformer.rag_prompt import get_assistant_prefill
from model.types import Exchange, Message, SamplingParams, TokenizedExample

# Below this range, samples barely differ and gradients explode. Above it, samples are noise.
_MIN_TRAINING_TEMPERATURE = 0.3
_MAX_TRAINING_TEMPERATURE = 1.5
_DEFAULT_TRAINING_TEMPERATURE = 0.8
_TRUNCATED_PROMPT_TOKENS = 384


def get_training_temperature(serving_temperature: float) -> float:
    """Return `serving_temperature` if it is suitable for training, and otherwise the default."""
    if _MIN_TRAINING_TEMPERATURE <= serving_temperature <= _MAX_TRAINING_TEMPERATURE:
        return serving_temperature
    return _DEFAULT_TRAINING_TEMPERATURE


@dataclass(frozen=True)
class GenerationRequest:
    history: tuple[Message, ...]  # the messages that `prompt_ids` renders
    prompt_ids: list[int]
    sampling: SamplingParams

    @property
    def has_passages(self) -> bool:
        return bool(get_assistant_prefill(self.history))


@dataclass(frozen=True)
class Episode:
    request: GenerationRequest
    token_ids: list[int]
    text: str
    finished: bool  # False if the reply was truncated at the token limit
    logprobs: list[float] | None  # under the version that generated it, at `temperature`

    @property
    def example(self) -> TokenizedExample:
        return TokenizedExample(self.request.prompt_ids, self.token_ids)

    @property
    def exchange(self) -> Exchange:
        return Exchange(self.request.history, self.text, self.finished)

    @property
    def temperature(self) -> float:
        return self.request.sampling.scoring_temperature


def build_request(
    policy: Policy, history: Sequence[Message], sampling: SamplingParams
) -> GenerationRequest:
    """Return a request whose prompt and reply fit in the context, or raise `PromptError`."""
    prompt = policy.renderer.render_prompt(history, policy.get_prompt_budget(sampling))
    sampling = policy.clamp_max_tokens(sampling, len(prompt.ids))
    return GenerationRequest(prompt.messages, prompt.ids, sampling)


def truncate_history(policy: Policy, request: GenerationRequest) -> GenerationRequest:
    """Return `request` without its oldest turns, for cheaper rollouts. The last turn remains."""
    if len(request.prompt_ids) <= _TRUNCATED_PROMPT_TOKENS:
        return request
    try:
        prompt = policy.renderer.render_prompt(request.history, _TRUNCATED_PROMPT_TOKENS)
    except PromptTooLongError as error:
        prompt = policy.renderer.render_prompt(request.history, error.token_count)
    return GenerationRequest(prompt.messages, prompt.ids, request.sampling)


def build_question_requests(
    policy: Policy, system_prompt: str, questions: Sequence[str], sampling: SamplingParams
) -> list[GenerationRequest]:
    """Return a single-turn request for each of `questions`."""
    system_message = Message("system", system_prompt)
    return [
        build_request(policy, [system_message, Message("user", question)], sampling)
        for question in questions
    ]


def generate_episodes(
    policy: Policy,
    requests: Sequence[GenerationRequest],
    adapter: LoraAdapter | None,
    rng: np.random.Generator | None = None,
) -> list[Episode]:
    """Return one sampled episode for each of `requests`. `rng` makes the sampling reproducible."""
    prompts = [(request.prompt_ids, request.sampling) for request in requests]
    if rng is None:
        completions = policy.sample(prompts, adapter)
    else:
        seeds = rng.integers(2**63, size=len(requests)).tolist()
        completions = policy.sample(prompts, adapter, seeds)
    return [
        Episode(
            request=request,
            token_ids=completion.token_ids,
            text=completion.text,
            finished=completion.finish_reason == "stop",
            logprobs=completion.policy_logprobs,
        )
        for request, completion in zip(requests, completions, strict=True)
    ]
