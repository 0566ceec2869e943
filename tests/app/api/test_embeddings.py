import numpy as np
import openai
import pytest

from app.settings import Settings
from model.text.encoder import load_encoder
from tests.support.openai_client import create_openai_client
from tests.support.service import run_service
from tests.support.tiny_model import build_tokenizer, save_model


@pytest.fixture(scope="module")
def encoder_name(tmp_path_factory):
    tokenizer = build_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    directory = tmp_path_factory.mktemp("encoder")
    return str(save_model(directory, tokenizer=tokenizer, max_position_embeddings=300))


@pytest.fixture(scope="module")
def create_embeddings(encoder_name, tmp_path_factory):
    settings = Settings(
        model="none",
        data_dir=tmp_path_factory.mktemp("data"),
        reward_encoder=encoder_name,
        abuse_model="none",
        moderation_encoder="none",
    )
    with run_service(settings) as service, create_openai_client(service) as client:
        client._strict_response_validation = False  # its type of a vector excludes base64
        yield lambda **fields: client.embeddings.create(**{"model": "rapport", **fields})


@pytest.mark.parametrize("fields", [{}, {"encoding_format": "float"}])  # the default is base64
def test_create_embeddings_matches_encoder(create_embeddings, encoder_name, fields):
    response = create_embeddings(input=["~~~", "~"], **fields)
    vectors = [item.embedding for item in response.data]
    assert np.allclose(vectors, load_encoder(encoder_name).encode(["~~~", "~"]), atol=0.01)
    assert response.usage.prompt_tokens == 4


def test_create_embeddings_reads_whole_text(create_embeddings):
    first, second = create_embeddings(input=["~" * 200 + "a" * 99, "~" * 200 + "b" * 99]).data
    assert not np.allclose(first.embedding, second.embedding, atol=0.01)


@pytest.mark.parametrize(
    ("fields", "param", "code"),
    [
        ({"input": "~" * 301}, "input", "context_length_exceeded"),
        ({"input": [[1, 2]]}, "input", "invalid_value"),
        ({"input": ""}, "input[0]", "invalid_value"),
        ({"input": "a", "dimensions": 8}, "dimensions", "invalid_value"),
        ({"input": "a", "model": "text-embedding-3-small"}, "model", "model_not_found"),
    ],
)
def test_create_embeddings_invalid_field(create_embeddings, fields, param, code):
    with pytest.raises(openai.APIStatusError) as raised:
        create_embeddings(**fields)
    assert (raised.value.param, raised.value.code) == (param, code)
