import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cachetools import LRUCache

from model.rewards.toxicity import load_toxicity_classifier
from tests.support.abuse import INSULT, load_real_classifier
from tests.support.tiny_classifier import save_classifier

pytestmark = pytest.mark.slow

FILLER = "We walked along the river and talked about the weather. "


@pytest.mark.parametrize("fast", [False, True])
def test_classify_texts_flags_attacks_but_not_profanity(fast):
    attacks = [INSULT, "I'm going to find you and kill you."]
    others = ["That film was damn good.", "How do I kill a process in Linux?", "", "\ud800 [SEP]"]
    assert (
        load_real_classifier().classify_texts(attacks + others, fast=fast)
        == [True] * 2 + [False] * 4
    )


def test_classify_texts_long_text():
    classifier, padding = load_real_classifier(), FILLER * 16
    insult = f"{INSULT} Shut up, you moron. "
    assert classifier.classify_texts([padding + insult + padding]) == [True]
    long_text = FILLER * 20_000
    results = classifier.classify_texts(
        [long_text, insult + long_text, long_text + insult], fast=True
    )
    assert results == [False, True, True]


def test_classify_texts_concurrent_cache_eviction(monkeypatch):
    classifier = load_real_classifier()
    monkeypatch.setattr(classifier, "_cache", LRUCache(1))
    texts = ["Good morning.", INSULT, "Thank you."]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(classifier.classify_texts, [texts, texts[1:], texts[:2]]))
    assert results == [[False, True, False], [True, False], [False, True]]


@pytest.mark.parametrize("kind", ["missing", "no classifier"])
def test_load_toxicity_classifier_unusable_model(kind, tiny_model, tmp_path, caplog):
    assert load_toxicity_classifier(str(tmp_path if kind == "missing" else tiny_model)) is None
    assert "nothing is checked for abuse" in caplog.text


@pytest.mark.parametrize(
    ("logits", "expected_score"),
    [
        ({"insult": 0.0, "obscene": 4.0, "toxic": 4.0}, 0.5),
        ({"toxic": 2.0}, 0.88),
        ({"neutral": 4.0, "Toxic": 2.0}, 0.12),  # a softmax, where a sigmoid gives 0.88
    ],
)
def test_load_toxicity_classifier_bias_free_model_labels(tmp_path, logits, expected_score):
    classifier = load_toxicity_classifier(str(save_classifier(tmp_path, logits)))
    assert classifier.score_texts(["any text"]) == [pytest.approx(expected_score, abs=0.01)]


def test_load_toxicity_classifier_retries_after_interval(tmp_path, monkeypatch):
    assert load_toxicity_classifier(str(tmp_path)) is None
    save_classifier(tmp_path, {"toxic": 2.0})
    assert load_toxicity_classifier(str(tmp_path)) is None
    monkeypatch.setattr("model.retry.RETRY_INTERVAL_SECONDS", 0)
    assert load_toxicity_classifier(str(tmp_path)) is not None


def test_load_toxicity_classifier_never_prompts_to_run_code(tmp_path, monkeypatch):
    prompts = []
    monkeypatch.setattr("builtins.input", lambda prompt: prompts.append(prompt) or "n")
    save_classifier(tmp_path, {"toxic": 2.0})
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForSequenceClassification": "custom.Model"}
    (tmp_path / "config.json").write_text(
        json.dumps({"model_type": "custom", "auto_map": auto_map})
    )
    assert load_toxicity_classifier(str(tmp_path)) is None
    assert prompts == []
