from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from model.errors import UnusableModelError
from model.text import encoder
from model.text.encoder import SentenceEncoder, load_encoder, load_optional_encoder, load_pooling
from tests.support.tiny_model import build_tokenizer, save_model


@pytest.fixture(scope="module")
def encoder_name(tmp_path_factory):
    tokenizer = build_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    return str(save_model(tmp_path_factory.mktemp("encoder"), tokenizer=tokenizer))


def test_load_encoder_returns_one_instance_per_process(encoder_name):
    with ThreadPoolExecutor(4) as executor:
        instances = set(executor.map(load_encoder, [encoder_name] * 4))
    assert instances == {load_optional_encoder(encoder_name)}


def test_load_encoder_error_names_model(tmp_path):
    name = str(tmp_path / "missing")
    with pytest.raises(UnusableModelError, match=f"sentence encoder {name}"):
        load_encoder(name)
    assert load_optional_encoder(name) is None


def test_encode_handles_more_texts_than_cache_size(encoder_name, monkeypatch):
    monkeypatch.setattr(encoder, "CACHE_SIZE", 2)
    sentence_encoder = SentenceEncoder(encoder_name, exact=True)
    texts = ["hello", "the sea", "\ud800", "hello", "weather today"]
    vectors = sentence_encoder.encode(texts)
    unbatched = np.concatenate([sentence_encoder.encode([text]) for text in texts])
    assert vectors == pytest.approx(unbatched, abs=1e-5)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


def test_encode_cls_pooling_uses_first_token_and_own_cache_entry(encoder_name):
    sentence_encoder = load_encoder(encoder_name, exact=True)
    # The test model is causal, so its first token's state ignores the rest of the text.
    texts = ["hello the sea", "hello weather today"]
    mean_vectors = sentence_encoder.encode(texts)
    cls_vectors = sentence_encoder.encode(texts, pooling="cls")
    assert cls_vectors[0] == pytest.approx(cls_vectors[1], abs=1e-5)
    assert mean_vectors[0] != pytest.approx(mean_vectors[1], abs=1e-2)


def test_load_pooling_reads_config_and_defaults_to_mean(tmp_path):
    assert load_pooling(str(tmp_path)) == "mean"
    (tmp_path / "1_Pooling").mkdir()
    (tmp_path / "1_Pooling" / "config.json").write_text('{"pooling_mode_cls_token": true}')
    assert load_pooling(str(tmp_path)) == "cls"
