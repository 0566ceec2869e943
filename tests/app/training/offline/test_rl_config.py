"""The defaults of the RL commands that depend on the method and the model."""

from dataclasses import replace

import pytest

from app.training.offline.rl_config import RlConfig, resolve_options
from model.policies.seq2seq.architecture import Architecture
from model.policies.seq2seq.policy import Seq2SeqPolicy
from model.policies.seq2seq.vocabulary import train_tokenizer
from model.policies.transformer.loading import load_policy
from model.training.offline.config import AdversarialConfig


def resolve_config(method, policy=None, hidden=16, **options):
    architecture = Architecture(encoder="none", embedding=8, hidden=hidden)
    policy = policy or Seq2SeqPolicy.initialize(
        architecture, train_tokenizer(["a b"], "words", 5, 1)
    )
    config = RlConfig(method, None, 600, 20, None, None, None, seed=0)
    return resolve_options(replace(config, **options), policy)


def test_resolve_options_shuffled_negatives_only_for_seq2seq_seqgan(tiny_model):
    policy = load_policy(str(tiny_model), context_length=64, precision="float32")
    assert resolve_config("seqgan", policy).adversarial == AdversarialConfig()
    assert resolve_config("regs").adversarial == AdversarialConfig()
    assert resolve_config("seqgan").min_entropy_ratio == 0.75
    defaults = resolve_config("seqgan").adversarial
    assert defaults.shuffled_negative_ratio == 0.75
    overrides = {"shuffled_negative_ratio": 0}
    options = resolve_config("seqgan", adversarial_overrides=overrides)
    assert options.adversarial == replace(defaults, **overrides)


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("seqgan", {"hidden": 96}, 4e-4),
        ("seqgan", {"hidden": 400}, 2e-4),
        ("regs", {"hidden": 16}, 2e-4),
        ("seqgan", {"learning_rate": 0.5}, 0.5),
    ],
)
def test_resolve_options_learning_rate_scales_with_width(method, options, expected):
    assert resolve_config(method, **options).learning_rate == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.8),
        ({"min_entropy_ratio": 0}, 0),
        ({"reward": "own.py:reward"}, 0),
        ({"reward": "own.py:reward", "min_entropy_ratio": 0.5}, 0.5),
        ({"adversarial_overrides": {"min_entropy": 4.5}}, 0),
    ],
)
def test_resolve_options_entropy_floor_yields_to_options(options, expected):
    assert resolve_config("pg", **options).min_entropy_ratio == expected
