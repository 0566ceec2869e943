"""The cross-encoders, on tiny models with random weights."""

import shutil
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import (
    BertConfig,
    BertForNextSentencePrediction,
    BertForSequenceClassification,
    BertTokenizer,
)

from model.policies.transformer.rag_prompt import add_passages
from model.rewards.preference import cross_encoders
from model.rewards.preference.cross_encoders import CrossEncoders
from model.types import Message
from tests.model.rewards.synthetic import UNUSUAL_EXCHANGES, make_exchange

TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "are", "you", "open", "we", "closed", "yes"]
TOKENIZER = BertTokenizer({token: index for index, token in enumerate(TOKENS)})


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    """The next-sentence and the entailment model, by their directories."""
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(TOKENS),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=3,
        num_attention_heads=1,
        initializer_range=0.3,
        id2label=dict(enumerate(["entailment", "contradiction", "neutral"])),
    )
    networks = {}
    for network_class in (BertForNextSentencePrediction, BertForSequenceClassification):
        directory = str(tmp_path_factory.mktemp("network"))
        networks[directory] = network_class(config).eval()
        networks[directory].save_pretrained(directory)
        TOKENIZER.save_pretrained(directory)
    return networks


@pytest.mark.slow
@torch.no_grad()
def test_extract_features_matches_transformers_and_reads_passage(networks):
    exchange = make_exchange("yes we are", "are you open")
    history = add_passages([Message("system", "Be kind."), *exchange.history], ["we are closed"])
    exchanges = [exchange, replace(exchange, history=tuple(history))]
    logits = CrossEncoders(*networks).extract_features(exchanges)["logits"]

    next_sentence, entailment = networks.values()
    inputs = TOKENIZER(["are you open", "we are closed"], 2 * ["yes we are"], return_tensors="pt")
    is_next, is_random = next_sentence(**inputs).logits[0].tolist()
    contradictions = entailment(**inputs).logits[:, 1].tolist()
    assert abs(contradictions[0] - contradictions[1]) > 0.2
    # The tolerance is for 8-bit weights.
    assert logits[:, 0] == pytest.approx(is_next - is_random, abs=0.1)
    assert logits[:, 1] == pytest.approx(contradictions, abs=0.1)


@pytest.mark.slow
def test_extract_features_handles_unusual_text_with_full_cache(networks, monkeypatch):
    monkeypatch.setattr(cross_encoders, "_CACHE_SIZE", 2)
    groups = CrossEncoders(*networks).extract_features(UNUSUAL_EXCHANGES)
    assert {len(group) for group in groups.values()} == {len(UNUSUAL_EXCHANGES)}
    assert all(np.isfinite(group).all() for group in groups.values())


@pytest.mark.slow
def test_load_networks_retries_missing_model(networks, tmp_path, caplog):
    next_sentence_directory, entailment_directory = networks
    encoders = CrossEncoders(next_sentence_directory, str(tmp_path))
    assert not encoders.load_networks()
    assert "cross-encoders" in caplog.text
    shutil.copytree(entailment_directory, tmp_path, dirs_exist_ok=True)
    assert encoders.load_networks()


@pytest.mark.slow
def test_unload_networks_releases_weights(networks):
    encoders = CrossEncoders(*networks)
    encoders.extract_features([make_exchange("yes")])
    pair_encoders = encoders._next_sentence, encoders._entailment
    references = [weakref.ref(encoder.get_network()) for encoder in pair_encoders]
    encoders.unload_networks()
    assert [reference() for reference in references] == [None, None]
