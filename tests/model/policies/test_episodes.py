import numpy as np
import pytest

from model.policies.episodes import build_request, generate_episodes, truncate_history
from model.policies.transformer.loading import load_policy
from model.types import Message, SamplingParams

SYSTEM_MESSAGE = Message("system", "Be kind.")
OLD_TURNS = [Message("user", "hello " * 40), Message("assistant", "hello " * 40)] * 10


@pytest.mark.parametrize("question", ["What now?", "sea " * 600], ids=["short", "long"])
def test_truncate_history_keeps_system_prompt_and_question(tiny_model, question):
    policy = load_policy(str(tiny_model), context_length=4096)
    user_message = Message("user", question)
    request = build_request(policy, [SYSTEM_MESSAGE, *OLD_TURNS, user_message], SamplingParams(8))

    truncated = truncate_history(policy, request)

    assert len(truncated.history) < len(request.history) / 2
    assert (truncated.history[0], truncated.history[-1]) == (SYSTEM_MESSAGE, user_message)
    assert truncated == build_request(policy, truncated.history, request.sampling)


@pytest.mark.parametrize(("max_tokens", "prompt_budget"), [(8, 504), (1000, 256)])
def test_build_request_fits_prompt_and_reply_in_context(tiny_model, max_tokens, prompt_budget):
    policy = load_policy(str(tiny_model), context_length=512)
    sampling = SamplingParams(max_tokens)
    request = build_request(policy, [*OLD_TURNS, Message("user", "What now?")], sampling)
    assert len(request.prompt_ids) <= policy.get_prompt_budget(sampling) == prompt_budget
    assert request.sampling.max_tokens == min(max_tokens, 512 - len(request.prompt_ids))


def test_generate_episodes_is_reproducible_from_rng(tiny_model):
    policy = load_policy(str(tiny_model), context_length=64)
    request = build_request(policy, [Message("user", "Hi")], SamplingParams(8, ignore_eos=True))

    def generate_token_ids(seed):
        episodes = generate_episodes(policy, [request] * 2, None, np.random.default_rng(seed))
        return [episode.token_ids for episode in episodes]

    first, second = generate_token_ids(0)
    assert first != second
    assert generate_token_ids(0) == [first, second] != generate_token_ids(1)
