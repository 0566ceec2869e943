import pytest

from app.data_directory import ANCHOR_CACHE_FILE
from app.settings import Settings
from app.training.anchor_cache import open_anchor_cache
from model.policies.episodes import Episode, GenerationRequest
from model.policies.policy import Policy
from model.policies.transformer.loading import load_policy
from model.rewards.feedback import RatedEpisode
from model.training.online.data import RoundDataset
from model.types import Message, SamplingParams


@pytest.fixture(scope="module")
def policy(tiny_model):
    return load_policy(str(tiny_model), context_length=256, precision="float32")


@pytest.fixture
def generate_replies(policy, tmp_path):
    def generate_replies(base="base", system_prompt="Be kind.", raters=()):
        request = GenerationRequest((Message("system", system_prompt),), [1], SamplingParams(1))
        episode = Episode(request, [2], "", True, None)
        dataset = RoundDataset(
            system_prompt, [RatedEpisode(0, episode, 1, name) for name in raters]
        )
        with open_anchor_cache(Settings(data_dir=tmp_path), base, None, dataset) as cache:
            return cache.generate_replies(policy, None, system_prompt, ["Why?", "How?"], 4)

    return generate_replies


def test_open_anchor_cache_reuses_replies_only_for_same_anchor_and_prompt(
    generate_replies, monkeypatch
):
    expected = generate_replies()
    monkeypatch.setattr(Policy, "sample", lambda *_: pytest.fail("not cached"))
    assert generate_replies() == expected
    for changes in ({"base": "other"}, {"system_prompt": "Be brief."}):
        with pytest.raises(pytest.fail.Exception, match="not cached"):
            generate_replies(**changes)


def test_open_anchor_cache_replaces_damaged_file(generate_replies, tmp_path):
    expected = generate_replies()
    (tmp_path / ANCHOR_CACHE_FILE).write_bytes(b"\xff{")
    assert generate_replies() == expected


@pytest.mark.parametrize(("raters", "is_stored"), [(["ann", "ann"], False), (["ann", "bob"], True)])
def test_open_anchor_cache_stores_nothing_under_one_raters_system_prompt(
    generate_replies, tmp_path, raters, is_stored
):
    generate_replies(raters=raters)
    assert (tmp_path / ANCHOR_CACHE_FILE).exists() == is_stored
