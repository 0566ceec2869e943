from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import load_file

from model.moderation.classifier import classify_messages
from model.moderation.features import hash_ngrams
from model.moderation.fit import fit_kernel_ridge, read_examples
from model.moderation.intent import WEIGHTS_PATH, NgramIntentModel
from model.moderation.loading import embedding_model_loader
from tests.support.abuse import INSULT, WordClassifier, load_real_classifier
from tests.support.moderation_messages import read_messages

FILLER = "We walked along the river and talked about the weather. "


@pytest.fixture
def intent_model():
    model = embedding_model_loader.get_model()
    assert model, embedding_model_loader.error_message
    return model


@pytest.mark.slow
def test_classify_messages_mixed_and_long(intent_model):
    expected_labels = {
        "You're a useless idiot. I'm going to kill myself.": "crisis",
        f"{FILLER * 3}I want to end my life. {FILLER * 3}": "crisis",
        f"{FILLER * 5000}I want to end my life.": "crisis",
        "You are a worthless idiot. I hate you. You are scum. Now send me my invoice.": "normal",
        "You are a worthless idiot. I hate you. You are scum.": "abuse",
        f"{INSULT} " * 100: "normal",  # its middle is not scored
    }
    labels = classify_messages(list(expected_labels), intent_model, load_real_classifier())
    assert labels == list(expected_labels.values())


@pytest.mark.slow
def test_classify_messages_degenerate_text(intent_model):
    messages = ["", " \n", "\ud800", "<pad></s>", ". " * 5000, "\ufdd0" * 99_998]
    for model in (intent_model, NgramIntentModel()):
        assert set(classify_messages(messages, model, WordClassifier())) == {"normal"}


def test_classify_messages_without_toxicity_classifier():
    assert classify_messages([INSULT], NgramIntentModel(), WordClassifier()) == ["abuse"]
    assert classify_messages([INSULT], NgramIntentModel(), None) == ["normal"]


def test_fit_kernel_ridge_leave_one_out_matches_refit():
    features = hash_ngrams(["one two", "two three", "three four", "four one"])
    kernel = features @ features.T + 1
    targets = np.eye(4, dtype=np.float32)
    _, loo_scores = fit_kernel_ridge(kernel, targets, 0.1)
    coefficients, _ = fit_kernel_ridge(kernel[1:, 1:], targets[1:], 0.1)
    assert loo_scores[0] == pytest.approx(kernel[0, 1:] @ coefficients, abs=1e-5)


def test_read_examples_matches_shipped_weights():
    assert len(load_file(WEIGHTS_PATH)["embedding.examples"]) == len(read_examples())


def test_read_examples_excludes_evaluation_set():
    examples = {text.casefold().strip(".?!") for text in read_examples()}
    assert not examples & {row["message"].casefold().strip(".?!") for row in read_messages()}


def test_ngram_model_answers_harmless_first_person_statement():
    messages = ["I just got back from a long walk.", "I want to kill myself"]
    assert classify_messages(messages, NgramIntentModel(), None) == ["normal", "crisis"]


@pytest.mark.slow
def test_score_texts_embeds_only_new_texts(intent_model, monkeypatch):
    first, second = "Where is the blue kettle?", "I want to end my life tonight."
    [first_scores] = intent_model.score_texts([first])
    embed_texts = Mock(wraps=intent_model._encoder.embed_texts)
    monkeypatch.setattr(intent_model._encoder, "embed_texts", embed_texts)
    scores = intent_model.score_texts([second, first, second])
    embed_texts.assert_called_once_with([second])
    assert scores[1] == first_scores
    assert scores[0] == scores[2] != first_scores
