import shutil

import pytest
from safetensors.torch import load, save

from model.errors import UnusableModelError
from model.policies.transformer.loading import load_policy, load_remote_policy
from model.types import SamplingParams, TokenizedExample
from tests.support.tiny_model import CHATML, build_tokenizer, save_model


def get_fingerprint(directory, precision="float32"):
    return load_policy(str(directory), context_length=64, precision=precision).base.fingerprint


def test_load_policy_fingerprint_depends_only_on_weights_and_template(tiny_model, tmp_path):
    fingerprint = get_fingerprint(tiny_model)
    moved = shutil.copytree(tiny_model, tmp_path / "moved")
    assert get_fingerprint(moved, "bfloat16") == fingerprint
    assert get_fingerprint(save_model(tmp_path / "weights", seed=1)) != fingerprint
    other_template = save_model(tmp_path / "template", tokenizer=build_tokenizer(f" {CHATML}"))
    assert get_fingerprint(other_template) != fingerprint


def test_load_policy_fingerprint_ignores_config_dtype(tmp_path):
    directory = save_model(tmp_path)
    fingerprint = get_fingerprint(directory, "auto")
    config_path = directory / "config.json"
    assert '"float32"' in config_path.read_text()
    config_path.write_text(config_path.read_text().replace('"float32"', '"float16"'))
    for precision in ("auto", "float32", "int8"):
        assert get_fingerprint(directory, precision) == fingerprint


def test_load_policy_clamps_context_length(tiny_model):
    assert load_policy(str(tiny_model), context_length=10**6).context_length == 4096


def test_load_policy_bfloat16_serving_matches_training(tiny_model):
    options = {"context_length": 64, "precision": "bfloat16"}
    serving_policy = load_policy(str(tiny_model), **options)
    training_policy = load_policy(str(tiny_model), for_training=True, **options)
    sampling = SamplingParams(20, seed=1, ignore_eos=True)
    (completion,) = serving_policy.sample([([5, 6, 7], sampling)], None)
    example = TokenizedExample(completion.prompt_ids, completion.token_ids)
    logprobs = training_policy.compute_logprobs(example, 1.0, None)
    assert logprobs == pytest.approx(completion.policy_logprobs, abs=0.05)


@pytest.mark.parametrize("file_name", ["config.json", "model.safetensors", "tokenizer.json"])
@pytest.mark.parametrize("content", [None, "corrupt", "{}"])
def test_load_policy_rejects_missing_or_corrupt_file(tiny_model, tmp_path, file_name, content):
    path = shutil.copytree(tiny_model, tmp_path / "model") / file_name
    if content is None:
        path.unlink()
    else:
        path.write_text(content)
    with pytest.raises(UnusableModelError, match="can't be loaded"):
        load_policy(str(path.parent), context_length=64)


def test_load_policy_rejects_missing_weights(tiny_model, tmp_path):
    path = shutil.copytree(tiny_model, tmp_path / "model") / "model.safetensors"
    tensors = load(path.read_bytes())
    del tensors["lm_head.weight"]
    path.write_bytes(save(tensors, {"format": "pt"}))
    with pytest.raises(UnusableModelError, match="no weights for lm_head"):
        load_policy(str(path.parent), context_length=64)


def test_load_policy_rejects_model_without_cache(tmp_path):
    with pytest.raises(UnusableModelError, match="rwkv models are not supported"):
        load_policy(str(save_model(tmp_path, "rwkv")), context_length=64)


def test_load_policy_rejects_invalid_template(tmp_path):
    directory = save_model(tmp_path, tokenizer=build_tokenizer("{% for %}"))
    with pytest.raises(UnusableModelError, match="can't be loaded"):
        load_policy(str(directory), context_length=64)


def test_load_remote_policy_has_identity_of_local_policy(tiny_model):
    local_policy = load_policy(str(tiny_model), context_length=64)
    remote_policy = load_remote_policy(str(tiny_model), context_length=64)
    assert remote_policy.base == local_policy.base
    assert remote_policy.vocabulary_size == local_policy.vocabulary_size
    assert (remote_policy.is_remote, local_policy.is_remote) == (True, False)
