import pytest

from app.training.episodes import EpisodeReader
from tests.support.model_families import FAMILIES, build_family_tokenizer
from tests.support.tiny_model import save_model

pytestmark = pytest.mark.slow


@pytest.fixture
def start_family(start_service, tmp_path):
    def start_family_service(name):
        directory = save_model(tmp_path / name, tokenizer=build_family_tokenizer(name))
        return start_service(model=str(directory), max_reply_tokens=100)

    return start_family_service


def test_chat_logs_reasoning_only_as_token_ids(start_family, fake_sampler):
    service = start_family("gpt-oss")
    policy = service.services.policy
    sampled_ids = policy.renderer.tokenizer.encode(FAMILIES["gpt-oss"].reply + "<|return|>").ids
    fake_sampler.forced_token_ids = sampled_ids
    first = service.send_chat()
    second = service.send_chat(conversation_id=first["conversation_id"])
    reply = service.get_logged_reply(second["id"])
    assert first["reply"] == reply.text == reply.history[-2].content == "Hello!"
    assert "greets" not in policy.renderer.tokenizer.decode(reply.prompt_ids)
    episode = EpisodeReader(policy, service.services.settings).read_logged_reply(reply)
    assert (episode.token_ids, episode.exchange.reply) == (sampled_ids, "Hello!")


def test_create_completion_merges_turns_for_strict_template(start_family):
    service = start_family("strict")
    roles = ["system", "system", "assistant", "user", "user"]
    messages = [{"role": role, "content": f"text-{index}"} for index, role in enumerate(roles)]
    reply = service.get_logged_reply(service.send_completion(messages=messages, max_tokens=1)["id"])
    prompt = service.services.policy.renderer.tokenizer.decode(reply.prompt_ids)
    assert all(message["content"] in prompt for message in messages)


def test_remove_earlier_reasoning_keeps_continued_message(service):
    prefill = "<think>\n\n</think>\n\nThe sea is"
    turns = [("user", "Hi"), ("assistant", "<think>A greeting.</think>Hello!"), ("user", "Sea?")]
    messages = [{"role": role, "content": text} for role, text in [*turns, ("assistant", prefill)]]
    response = service.send_completion(messages=messages, continue_final_message=True)
    prompt_ids = service.get_logged_reply(response["id"]).prompt_ids
    prompt = service.services.policy.renderer.tokenizer.decode(prompt_ids)
    assert prompt.endswith(prefill)
    assert "A greeting." not in prompt
