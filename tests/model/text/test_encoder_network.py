import subprocess
import sys
from typing import NamedTuple

import pytest
import torch
from transformers import (
    AutoConfig,
    AutoModelForNextSentencePrediction,
    AutoModelForSequenceClassification,
    BertTokenizer,
)

from model.text.encoder_network import TokenBatch, load_encoder_network

TOKENS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "[", "]", "sep", "red", "green", "blue"]
BATCH = TokenBatch(
    [[2, *[5, 7, 9] * 11, 3], [2, 3], [2, 10, 3]], [[0] * 20 + [1] * 15, [0, 0], [0, 1, 1]]
)


class Reference(NamedTuple):
    name: str
    hidden_states: torch.Tensor  # [depth, token, hidden]
    logits: torch.Tensor


def save_reference(directory, model_type):
    """Save a random classifier, and return what transformers computes for `BATCH`, unbatched."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(
        model_type,
        vocab_size=len(TOKENS),
        hidden_size=64,
        num_hidden_layers=3,
        num_attention_heads=2,
        intermediate_size=96,
        max_position_embeddings=40,
        initializer_range=0.2,
        pad_token_id=1,
        num_labels=3,
    )
    model = AutoModelForSequenceClassification.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.normal_(std=0.1)
    model.save_pretrained(directory)
    BertTokenizer({token: index for index, token in enumerate(TOKENS)}).save_pretrained(directory)
    outputs = [
        model(torch.tensor([ids]), token_type_ids=torch.tensor([types]), output_hidden_states=True)
        for ids, types in zip(*BATCH, strict=True)
    ]
    hidden_states = torch.cat([torch.cat(output.hidden_states) for output in outputs], dim=1)
    return Reference(str(directory), hidden_states, torch.cat([row.logits for row in outputs]))


@pytest.fixture(scope="module", params=["bert", "xlm-roberta", "electra"])
def reference(request, tmp_path_factory):
    return save_reference(tmp_path_factory.mktemp("encoder"), request.param)


@pytest.fixture(scope="module")
def bert_name(tmp_path_factory):
    return save_reference(tmp_path_factory.mktemp("bert"), "bert").name


@pytest.mark.parametrize("depths", [[2], [1, 3]])
def test_compute_hidden_states_exact_matches_transformers(reference, depths):
    states = load_encoder_network(reference.name, exact=True).compute_hidden_states(BATCH, depths)
    torch.testing.assert_close(states, reference.hidden_states[depths], atol=0.005, rtol=0)


@pytest.mark.parametrize(("exact", "tolerance"), [(True, 0.005), (False, 0.25)])
def test_compute_logits_matches_transformers(reference, exact, tolerance):
    logits = load_encoder_network(reference.name, "classifier", exact=exact).compute_logits(BATCH)
    torch.testing.assert_close(logits, reference.logits, atol=tolerance, rtol=0)


def test_compute_logits_next_sentence_head_matches_transformers(bert_name, tmp_path):
    model = AutoModelForNextSentencePrediction.from_pretrained(bert_name).requires_grad_(False)
    model.save_pretrained(tmp_path)
    BertTokenizer.from_pretrained(bert_name).save_pretrained(tmp_path)
    network = load_encoder_network(str(tmp_path), "next_sentence", exact=True)
    expected = model(torch.tensor(BATCH.input_ids[:1])).logits
    logits = network.compute_logits(TokenBatch(BATCH.input_ids[:1]))
    torch.testing.assert_close(logits, expected, atol=0.005, rtol=0)


def test_tokenize_keeps_special_tokens_as_text(bert_name):
    [encoding] = load_encoder_network(bert_name).tokenize([("red [SEP]", "blue")], None)
    assert encoding.tokens == ["[CLS]", "red", "[", "sep", "]", "[SEP]", "blue", "[SEP]"]
    assert encoding.type_ids == [0] * 6 + [1] * 2


@pytest.mark.parametrize(("max_length", "expected"), [(8, 8), (128, 40), (None, 42)])
def test_tokenize_truncates_to_model_limit(bert_name, max_length, expected):
    [encoding] = load_encoder_network(bert_name).tokenize(["red " * 40], max_length)
    assert len(encoding) == expected


@pytest.mark.slow
def test_load_encoder_network_prepared_model_imports_no_transformers(bert_name):
    load_encoder_network(bert_name)
    script = (
        "import sys; from model.text.encoder_network import load_encoder_network;"
        "load_encoder_network(sys.argv[1]).tokenize(['red'], 8);"
        "print('transformers' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, bert_name], text=True)
    assert output.strip() == "False"
