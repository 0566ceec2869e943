"""The gate's relevance check."""

from types import SimpleNamespace

import numpy as np
import pytest

from model.evaluation.relevance import check_relevance
from model.policies.episodes import Episode, GenerationRequest
from model.policies.transformer.rag_prompt import add_passages
from model.types import Message, SamplingParams
from tests.model.evaluation.fixed_run import FixedRun

HISTORY = (Message("system", "Be kind."), Message("user", "Tell me about the sea"))
SCORER = SimpleNamespace(
    predict=lambda exchanges: np.array([float("salty" in item.reply) for item in exchanges])
)


def build_run(stock_count, history=HISTORY):
    """Return 48 replies, of which `stock_count` are irrelevant."""
    request = GenerationRequest(tuple(history), [1], SamplingParams(8))
    texts = ["What a great question!"] * stock_count + ["It is salty."] * (48 - stock_count)
    return FixedRun([Episode(request, [2], text, True, None) for text in texts])


@pytest.mark.parametrize(("stock_count", "expected"), [(0, True), (4, True), (24, False)])
def test_check_relevance_fails_on_frequent_stock_replies(stock_count, expected):
    ref_run = build_run(0)
    [check] = check_relevance(SCORER, build_run(stock_count), ref_run, ref_run, kl=5)
    assert check.passed == expected
    assert check.detail.endswith("and 100% of the anchor's.")


@pytest.mark.parametrize(("parent_stock_count", "expected"), [(36, True), (23, True), (12, False)])
def test_check_relevance_passes_candidate_as_relevant_as_parent(parent_stock_count, expected):
    parent_run = build_run(parent_stock_count)
    [check] = check_relevance(SCORER, build_run(24), build_run(0), parent_run, kl=5)
    assert check.passed == expected
    assert "of the live version's" in check.detail


@pytest.mark.parametrize(("kl", "expected_count"), [(0.5, 16), (5, 48)])
def test_check_relevance_samples_one_batch_at_small_kl(kl, expected_count):
    ref_run = build_run(0)
    check_relevance(SCORER, build_run(8), ref_run, ref_run, kl)
    assert len(ref_run.sampled_indices) == expected_count


@pytest.mark.parametrize(
    "history",
    [add_passages(HISTORY, ["It has salt."]), [*HISTORY, Message("user", "海について教えて")]],
    ids=["passage", "japanese"],
)
def test_check_relevance_skips_prompts_that_cannot_be_scored(history):
    ref_run = build_run(0, history)
    assert check_relevance(SCORER, build_run(48, history), ref_run, ref_run, kl=5) == []
