"""The OpenAI routes, through OpenAI's own client."""

import json
import math
import shutil

import openai
import pytest

MESSAGES = [{"role": "user", "content": "hello"}]


@pytest.fixture
def create_completion(client):
    return lambda **fields: client.chat.completions.create(
        **{"model": "rapport", "messages": MESSAGES, "seed": 1, **fields}
    )


def join_deltas(chunks, index=0):
    return "".join(
        choice.delta.content or ""
        for chunk in chunks
        for choice in chunk.choices
        if choice.index == index
    )


def test_create_completion_matches_logged_reply(service, create_completion):
    response = create_completion(user="ann", extra_body={"return_token_ids": True})
    (choice,), logged = response.choices, service.get_logged_reply(response.id)
    assert (choice.message.role, choice.message.content) == ("assistant", logged.text)
    assert (response.prompt_token_ids, choice.token_ids) == (logged.prompt_ids, logged.token_ids)
    assert response.usage.prompt_tokens == len(logged.prompt_ids)
    assert response.usage.completion_tokens == len(logged.token_ids)
    assert (response.system_fingerprint, logged.user) == ("v0", "ann")


def test_stream_chunks_matches_response_and_ends_with_usage(create_completion):
    unstreamed = create_completion()
    *chunks, last = create_completion(stream=True, stream_options={"include_usage": True})
    assert join_deltas(chunks) == unstreamed.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert chunks[-1].choices[0].finish_reason == unstreamed.choices[0].finish_reason
    assert (last.choices, last.usage) == ([], unstreamed.usage)


def test_stream_chunks_has_no_empty_chunk_without_usage(create_completion):
    assert all(chunk.choices for chunk in create_completion(stream=True))


def test_create_completion_logs_each_choice(service, create_completion):
    response, chunks = create_completion(n=3), list(create_completion(n=3, stream=True))
    texts = [choice.message.content for choice in response.choices]
    assert len(set(texts)) == 3
    assert [join_deltas(chunks, index) for index in range(3)] == texts
    for choice in response.choices:
        assert service.get_logged_reply(choice.reply_id).text == choice.message.content
        service.send_rating(reply_id=choice.reply_id, score=1)


def test_create_completion_seed_is_deterministic(create_completion):
    first, repeated, other, unseeded, unseeded_again = (
        create_completion(seed=seed).choices[0].message.content for seed in (5, 5, 6, None, None)
    )
    assert first == repeated != other
    assert unseeded != unseeded_again


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
@pytest.mark.parametrize(("requested_count", "expected_count"), [(3, 3), (10**12, 24)])
def test_create_completion_clamps_max_tokens(
    create_completion, field, requested_count, expected_count
):
    response = create_completion(**{field: requested_count}, extra_body={"ignore_eos": True})
    assert response.usage.completion_tokens == expected_count
    assert response.choices[0].finish_reason == "length"


def test_create_completion_logprobs_match_sampler(service, create_completion):
    response = create_completion(logprobs=True, top_logprobs=5, extra_body={"top_k": 3})
    entries = response.choices[0].logprobs.content
    logged = service.get_logged_reply(response.id)
    assert [entry.logprob for entry in entries] == pytest.approx(logged.sampler_logprobs)
    for entry in entries:
        assert len(entry.top_logprobs) == 3
        assert sum(math.exp(top.logprob) for top in entry.top_logprobs) == pytest.approx(1, 1e-5)


def test_create_completion_logprobs_cover_every_token(service, create_completion, fake_sampler):
    fake_sampler.forced_token_ids = service.services.policy.renderer.encode_reply("hi 🙂")
    (choice,) = create_completion(logprobs=True).choices
    streamed = [
        chunk.choices[0].logprobs for chunk in create_completion(logprobs=True, stream=True)
    ]
    assert (
        b"".join(bytes(entry.bytes) for entry in choice.logprobs.content).decode()
        == "hi 🙂<|im_end|>"
    )
    assert [entry for part in streamed if part for entry in part.content] == choice.logprobs.content
    assert (choice.message.content, choice.finish_reason) == ("hi 🙂", "stop")


def test_create_completion_ignore_eos(service, create_completion):
    bias = {str(service.services.policy.renderer.end_of_turn_id): 100}
    assert create_completion(logit_bias=bias).usage.completion_tokens == 1
    assert (
        create_completion(logit_bias=bias, extra_body={"ignore_eos": True}).usage.completion_tokens
        == 24
    )


def test_create_completion_accepts_text_parts_developer_role_and_tools(service, create_completion):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    tools = [{"type": "function", "function": {"name": "clock"}}]
    logged = service.get_logged_reply(create_completion(messages=messages, tools=tools).id)
    assert logged.messages == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "one\ntwo"},
    ]


@pytest.mark.parametrize(
    ("generated_text", "stop", "expected_text", "reason"),
    [
        ("né 🙂 海", None, "né 🙂 海", "stop"),
        ("ab END cd", "END", "ab ", "stop"),
        ("ab EN cd ENEND", ["END", "zz"], "ab EN cd EN", "stop"),
        ("ab EN", "END", "ab EN", "stop"),
        ("a" + "🙂" * 7, None, "a" + "🙂" * 5, "length"),
    ],
)
def test_create_completion_multi_token_characters_and_stop_strings(
    service, create_completion, fake_sampler, generated_text, stop, expected_text, reason
):
    renderer = service.services.policy.renderer
    assert min(len(renderer.encode_reply(text)) for text in ("🙂", "海", "END")) > 3
    fake_sampler.forced_token_ids = renderer.encode_reply(generated_text)
    (unstreamed,), chunks = (
        create_completion(stop=stop).choices,
        list(create_completion(stop=stop, stream=True)),
    )
    assert (
        unstreamed.message.content
        == join_deltas(chunks)
        == service.get_logged_reply(chunks[0].id).text
        == expected_text
    )
    assert unstreamed.finish_reason == reason


def test_list_models_returns_retrievable_model(client):
    (model,) = client.models.list()
    assert client.models.retrieve(model.id).id == "rapport"


@pytest.mark.parametrize(
    ("fields", "error_class", "param", "code"),
    [
        ({"model": "gpt-4"}, openai.NotFoundError, "model", "model_not_found"),
        ({"temperature": 3}, openai.BadRequestError, "temperature", "invalid_value"),
        (
            {"messages": [{"role": "user", "content": "~" * 5000}], "stream": True},
            openai.BadRequestError,
            "messages",
            "context_length_exceeded",
        ),
    ],
)
def test_create_completion_errors_map_to_client_exceptions(
    create_completion, fields, error_class, param, code
):
    with pytest.raises(error_class) as raised:
        create_completion(**fields)
    assert (raised.value.param, raised.value.code) == (param, code)


def test_create_completion_recovers_after_generation_error(create_completion, fake_sampler):
    fake_sampler.error = RuntimeError("out of memory")
    with pytest.raises(openai.InternalServerError):
        create_completion()
    with pytest.raises(openai.APIError, match="The server failed"):
        list(create_completion(stream=True))
    fake_sampler.error = None
    assert create_completion().choices[0].message.content


def test_create_completion_safety_identifier_names_user(service):
    assert (
        service.get_logged_reply(service.send_completion(safety_identifier="ann")["id"]).user
        == "ann"
    )


@pytest.mark.parametrize(
    ("fields", "expected_learn"),
    [
        ({"store": False}, False),
        ({"store": False, "learn": True}, False),
        ({"store": True, "learn": False}, False),
        ({"store": True}, True),
        ({"store": None}, True),
    ],
)
def test_create_completion_store_false_disables_learning(service, fields, expected_learn):
    assert service.get_logged_reply(service.send_completion(**fields)["id"]).learn is expected_learn


def test_create_completion_continues_final_message(service):
    messages = [*MESSAGES, {"role": "assistant", "content": "The sea is"}]
    response = service.send_completion(messages=messages, continue_final_message=True)
    logged = service.get_logged_reply(response["id"])
    tokenizer = service.services.policy.renderer.tokenizer
    assert tokenizer.decode(logged.prompt_ids, skip_special_tokens=False).endswith("\nThe sea is")
    assert not logged.learn


def test_create_completion_sampling_precedence(start_service, tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    defaults = {"temperature": 0.9, "top_p": 0.8, "min_p": 0.1, "repetition_penalty": 1.2}
    (directory / "generation_config.json").write_text(json.dumps(defaults | {"do_sample": True}))
    service = start_service(model=str(directory), top_p=0.95)

    def get_logged_values(**fields):
        sampling = service.get_logged_reply(service.send_completion(**fields)["id"]).sampling
        return [sampling[name] for name in defaults]

    assert get_logged_values() == [0.9, 0.95, 0.1, 1.2]
    assert get_logged_values(temperature=0.7, top_p=1, min_p=0, repeat_penalty=1) == [0.7, 1, 0, 1]
