import numpy as np

from model.policies.seq2seq.vocabulary import END
from model.training.offline.collapse_guard import CollapseGuard
from model.training.offline.loop import ENTROPY
from tests.model.training.offline.toy_policy import make_toy_context

POLICY_METRICS = {ENTROPY: 1.0}


def make_guard(context, temperature=0.7):
    return CollapseGuard(context, 0.8, temperature, batch_size=64, check_interval=2)


def test_get_stop_reason_only_at_checks_after_entropy_falls():
    context = make_toy_context()
    guard = make_guard(context)
    assert not any(guard.get_stop_reason(step, POLICY_METRICS) for step in (2, 4, 6))
    context.trainable.policy.network.word_bias.data[3] += 4
    assert "--min-entropy-ratio 0.8" in guard.get_stop_reason(8, POLICY_METRICS)
    assert guard.get_stop_reason(9, POLICY_METRICS) == ""
    assert guard.get_stop_reason(8, {"accuracy": 0.5}) == ""


def test_get_stop_reason_measures_at_given_temperature():
    context = make_toy_context()
    network = context.trainable.policy.network
    network.words.weight.data.zero_()  # the three tokens become equally likely
    cold_guard = make_guard(context, temperature=0.3)
    warm_guard = make_guard(context, temperature=1)
    network.word_bias.data[3] += np.log(2)
    assert cold_guard.get_stop_reason(2, POLICY_METRICS)
    assert not warm_guard.get_stop_reason(2, POLICY_METRICS)


def test_get_stop_reason_is_equal_after_resume():
    context = make_toy_context()
    guard = make_guard(context)
    resumed_guard = make_guard(context)
    guard.get_stop_reason(2, POLICY_METRICS)
    context.trainable.policy.network.word_bias.data[3] += 2
    stop_reason = guard.get_stop_reason(4, POLICY_METRICS)
    assert stop_reason
    assert resumed_guard.get_stop_reason(4, POLICY_METRICS) == stop_reason


def test_get_stop_reason_repetition_rises_above_entropy_floor():
    context = make_toy_context()
    context.trainable.max_tokens = 12
    guard = CollapseGuard(context, 0.01, 0.7, batch_size=16, check_interval=2)
    context.trainable.policy.network.word_bias.data[END] -= 5  # long replies of two words
    assert "repetitive samples rose" in guard.get_stop_reason(2, POLICY_METRICS)
