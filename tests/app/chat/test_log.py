"""The log has the exact prompt ids, sampled ids and log-probs that the trainer needs."""

import pytest

from tests.support.tiny_model import CHATML, build_tokenizer, save_model


@pytest.mark.parametrize(
    ("settings", "uses_logit_processors"),
    [
        ({"temperature": 0.6}, False),
        ({"temperature": 0}, False),
        ({"top_p": 0.8}, True),
        ({"top_k": 20}, True),
        ({"logit_bias": {"70": 3}, "frequency_penalty": 1}, True),
    ],
)
def test_logged_logprobs_match_rescoring(service, settings, uses_logit_processors):
    logged_reply = service.get_logged_reply(
        service.send_completion(ignore_eos=True, **settings)["id"]
    )
    assert service.compute_rescoring_error(logged_reply, None) < 1e-4
    assert (logged_reply.sampler_logprobs != logged_reply.policy_logprobs) == uses_logit_processors


def test_logged_token_ids_are_not_retokenized(service, fake_sampler):
    renderer = service.services.policy.renderer
    token_ids = [*map(renderer.tokenizer.token_to_id, ["he", "llo"]), renderer.end_of_turn_id]
    assert token_ids != renderer.encode_reply("hello")
    fake_sampler.forced_token_ids = token_ids
    logged_reply = service.get_logged_reply(service.send_chat()["id"])
    assert (logged_reply.text, logged_reply.token_ids) == ("hello", token_ids)


def test_logged_prompt_has_one_bos_token(start_service, tmp_path):
    tokenizer = build_tokenizer("{{ bos_token }}" + CHATML, adds_start=True)
    service = start_service(model=str(save_model(tmp_path / "model", tokenizer=tokenizer)))
    response = service.send_completion(return_token_ids=True)
    logged_reply = service.get_logged_reply(response["id"])
    assert logged_reply.prompt_ids == response["prompt_token_ids"]
    assert logged_reply.prompt_ids[0] == tokenizer.bos_token_id not in logged_reply.prompt_ids[1:]
    assert service.compute_rescoring_error(logged_reply, None) < 1e-4


@pytest.mark.slow
def test_chat_drops_oldest_turns_over_context(start_service):
    service = start_service(context_tokens=96, max_reply_tokens=8)
    renderer = service.services.policy.renderer
    conversation_id = None
    for index in range(8):
        reply = service.send_chat(f"turn {index}", conversation_id=conversation_id)
        conversation_id = reply["conversation_id"]
        logged_reply = service.get_logged_reply(reply["id"])
        assert len(logged_reply.prompt_ids) + 8 <= 96
        assert renderer.render_prompt(logged_reply.history, 10_000).ids == logged_reply.prompt_ids
    system, oldest, *_, newest = logged_reply.history
    assert (system.role, oldest.role, newest.content) == ("system", "user", "turn 7")
    assert oldest.content != "turn 0"


def test_completion_ends_at_context_length(start_service):
    service = start_service(context_tokens=64, max_reply_tokens=512)
    assert service.send_completion(ignore_eos=True)["usage"]["total_tokens"] == 64
