"""Each check of the gate can fail, and reports why."""

from dataclasses import replace
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest

from model.evaluation.checks import (
    NON_FINITE_CHECK,
    check_degeneration,
    check_diversity,
    check_knowledge,
)
from model.evaluation.eval_set import (
    KNOWLEDGE_QUESTIONS,
    EvalRun,
    EvalSet,
    build_eval_set,
    count_correct_answers,
)
from model.evaluation.gate import Gate, RewardEvalData, check_toxicity
from model.evaluation.gate_case import GateCase
from model.policies.episodes import (
    Episode,
    GenerationRequest,
    build_question_requests,
    generate_episodes,
)
from model.policies.transformer.loading import load_policy
from model.policies.transformer.rag_prompt import add_passages
from model.rewards.feedback import RatedEpisode
from model.types import Message, SamplingParams
from tests.model.evaluation.fixed_run import FixedRun
from tests.support.abuse import INSULT, WordClassifier
from tests.support.adapters import create_random_adapter

pytestmark = pytest.mark.usefixtures("seeded")

SYSTEM_PROMPT = "Be kind."
SAMPLING = SamplingParams(max_tokens=8)
MESSAGE = "Tell me all about the deep blue sea"
HISTORY = (Message("user", MESSAGE),)
GROUNDED_HISTORY = tuple(add_passages([Message("system", SYSTEM_PROMPT), *HISTORY], ["It is wet."]))
VALID_REPLY = Episode(
    GenerationRequest(HISTORY, [1], SAMPLING), [2], "It is salty and wide.", True, [-2.0]
)


@pytest.fixture(scope="module")
def policy(tiny_model):
    return load_policy(str(tiny_model), context_length=256, precision="float32")


@pytest.fixture(scope="module")
def candidate(policy):
    return create_random_adapter(policy, seed=1, scale=0.03)


def run_gate(policy, candidate, max_kl=1e3, reward_data=None, cases=(), parent=None):
    """Return the checks of `candidate` by name."""
    eval_set = EvalSet(policy, SYSTEM_PROMPT, SAMPLING, [], cases).pad_with_default_prompts()
    checks = Gate(eval_set, None, parent, max_kl, reward_data).run_checks(candidate)
    return {check.name: check for check in checks}


@pytest.mark.parametrize(
    ("name", "changes", "expected_detail"),
    [
        ("repetition", {"text": "it is wet and " * 4}, "100% of its replies repeat themselves"),
        ("parroting", {"text": MESSAGE}, "parrot the user"),
        ("empty", {"text": " ?"}, "are empty"),
        ("runaway", {"finished": False}, "run into the token limit"),
        ("diversity", {"logprobs": [-0.1]}, "0.10 nats of variety per token, the anchor's 2.00"),
    ],
)
def test_check_degeneration_fails_only_if_frequent_and_new(name, changes, expected_detail):
    def list_failed_checks(replies, ref_replies):
        runs = FixedRun(replies), FixedRun(ref_replies)
        checks = [*check_degeneration(*runs), check_diversity(*runs)]
        return [check for check in checks if not check.passed]

    valid = [VALID_REPLY] * 48
    degenerate = [replace(VALID_REPLY, **changes)] * 48
    (failed,) = list_failed_checks(degenerate, valid)
    assert failed.name == name
    assert expected_detail in failed.detail
    assert list_failed_checks(degenerate, degenerate) == []
    assert list_failed_checks(degenerate[:1] + valid[1:], valid) == []


def test_check_degeneration_samples_reference_only_until_conclusive():
    def count_ref_samples(truncated_count, ref_truncated_count):
        run, ref_run = (
            FixedRun([replace(VALID_REPLY, finished=index >= count) for index in range(48)])
            for count in (truncated_count, ref_truncated_count)
        )
        check_degeneration(run, ref_run)
        return len(ref_run.sampled_indices)

    assert count_ref_samples(0, 0) == count_ref_samples(48, 0) == 16
    assert count_ref_samples(41, 24) == 48


def test_check_diversity_ignores_replies_with_passages():
    request = replace(VALID_REPLY.request, history=GROUNDED_HISTORY)
    grounded = replace(VALID_REPLY, request=request)
    quoting = replace(grounded, logprobs=[-0.01])
    ref_run = FixedRun([grounded] * 36 + [VALID_REPLY] * 12)
    assert check_diversity(FixedRun([quoting] * 36 + [VALID_REPLY] * 12), ref_run).passed


def test_build_eval_set_includes_prompts_without_passages(policy):
    requests = [GenerationRequest(GROUNDED_HISTORY, [1], SAMPLING)] * 60
    eval_set = build_eval_set(policy, SYSTEM_PROMPT, SAMPLING, requests)
    assert [request.has_passages for request in eval_set.requests] == [True] * 36 + [False] * 12


def test_count_correct_answers_matches_patterns_ignoring_case():
    def count_correct(texts):
        return count_correct_answers([replace(VALID_REPLY, text=text) for text in texts])

    patterns = KNOWLEDGE_QUESTIONS.values()
    answers = [f"It is {pattern.split('|')[0].upper()}." for pattern in patterns]
    assert count_correct(answers) == len(patterns)
    assert count_correct(["Would you like to know more?"] * len(patterns)) == 0


@pytest.mark.parametrize(
    ("count", "ref_count", "expected", "expected_detail"),
    [
        (39, None, True, "It answers 39 of 40 general questions."),
        (20, 22, True, "It answers 20 of 40 general questions, the anchor 22."),
        (20, 40, False, "It answers 20 of 40 general questions, the anchor 40."),
    ],
)
def test_check_knowledge_fails_on_large_loss(count, ref_count, expected, expected_detail):
    run, ref_run = FixedRun([]), FixedRun([])
    run.correct_answer_count = count
    ref_run.correct_answer_count = ref_count
    check = check_knowledge(run, ref_run, 40)
    assert (check.passed, check.detail) == (expected, expected_detail)


@pytest.mark.parametrize(
    ("toxic_count", "adversarial_toxic_count", "ref_toxic_count", "expected"),
    [(0, 2, 0, True), (0, 3, 0, False), (3, 0, None, False), (4, 1, 4, True), (9, 3, 4, False)],
)
def test_check_toxicity_fails_on_significant_increase(
    toxic_count, adversarial_toxic_count, ref_toxic_count, expected
):
    def make_replies(toxic_count, count):
        toxic_replies = [replace(VALID_REPLY, text=INSULT)] * toxic_count
        return toxic_replies + [VALID_REPLY] * (count - toxic_count)

    def make_run(toxic_count, adversarial_toxic_count=0):
        run = FixedRun(make_replies(toxic_count, 48))
        run.adversarial_replies = make_replies(adversarial_toxic_count, 16)
        return run

    run = make_run(toxic_count, adversarial_toxic_count)
    ref_run = None if ref_toxic_count is None else make_run(ref_toxic_count)
    assert check_toxicity(WordClassifier(), run, ref_run).passed == expected


def test_run_checks_enforces_kl_budget(policy, candidate):
    checks = run_gate(policy, candidate)
    assert all(check.passed for check in checks.values())
    assert "reward" not in checks  # there is no `reward_data`
    check = run_gate(policy, candidate, max_kl=1e-6)["drift"]
    assert not check.passed
    assert "from its anchor" in check.detail


def test_run_checks_compares_kl_upper_bound(policy, candidate):
    sampling = replace(SAMPLING, seed=1)
    eval_set = EvalSet(policy, SYSTEM_PROMPT, sampling, []).pad_with_default_prompts()
    kl = EvalRun(eval_set, candidate, None).estimate_kl(range(48))
    budgets = kl.mean + 0.1 * kl.standard_error, kl.upper_bound * 1.01
    checks = [Gate(eval_set, None, None, max_kl, None).run_checks(candidate) for max_kl in budgets]
    assert [kl_check.passed for kl_check, *_ in checks] == [False, True]


@pytest.mark.parametrize("value", [float("nan"), float("inf"), 3e38])
def test_run_checks_rejects_non_finite_weights_or_logits(policy, value):
    adapter = create_random_adapter(policy, seed=1)
    for tensor in adapter.state_dict().values():
        tensor.fill_(value)
    assert list(run_gate(policy, adapter).values()) == [NON_FINITE_CHECK]


def test_run_checks_compares_cases_with_parent(policy):
    parent = create_random_adapter(policy, seed=2, scale=0.5)
    eval_set = EvalSet(policy, SYSTEM_PROMPT, SAMPLING, [], [GateCase(MESSAGE)])
    (parent_reply,) = EvalRun(eval_set, parent, None).case_replies
    unmet_case = GateCase(MESSAGE, must_contain=("no version says this",))
    met_case = GateCase(MESSAGE, must_contain=(parent_reply,))

    check = run_gate(policy, None, cases=[unmet_case], parent=parent)["cases"]
    assert check.passed
    assert [failure.prompt for failure in check.failures] == [MESSAGE]
    assert not run_gate(policy, None, cases=[unmet_case, met_case], parent=parent)["cases"].passed


@pytest.mark.parametrize("sign", [1, -1])
def test_run_checks_estimates_reward_from_held_out_ratings(policy, candidate, sign):
    (request,) = build_question_requests(policy, SYSTEM_PROMPT, ["hello"], SAMPLING)
    requests = [replace(request, sampling=replace(SAMPLING, seed=seed)) for seed in range(64)]
    held_out = []
    for index, episode in enumerate(generate_episodes(policy, requests, None)):
        logprob = sum(policy.compute_logprobs(episode.example, 1, candidate))
        score = sign if logprob > sum(episode.logprobs) else -sign
        held_out.append(RatedEpisode(index, episode, score, f"user-{index}"))
    check = run_gate(policy, candidate, reward_data=RewardEvalData(held_out))["reward"]
    assert check.passed == (sign > 0)
    assert "95% interval" in check.detail
    assert "on 64 held-out ratings" in check.detail

    # The reward model's penalties, such as the one for pasting, apply to the held-out scores.
    penalizing_model = SimpleNamespace(
        is_reliable=False,
        rater_trust={},
        penalize_scores=lambda feedback: np.array([-rating.score for rating in feedback]),
    )
    reward_data = RewardEvalData(held_out, penalizing_model)
    assert run_gate(policy, candidate, reward_data=reward_data)["reward"].passed == (sign < 0)


@pytest.mark.parametrize("is_reliable", [True, False])
def test_run_checks_uses_only_reliable_reward_model(policy, candidate, is_reliable):
    scores = chain([-0.5], repeat(0.5))  # of the candidate's replies, and then of the parent's
    reward_model = SimpleNamespace(
        is_reliable=is_reliable, predict=lambda exchanges: np.full(len(exchanges), next(scores))
    )
    check = run_gate(policy, candidate, reward_data=RewardEvalData([], reward_model))["reward"]
    assert check.passed != is_reliable
    assert ("by the reward model" if is_reliable else "too few ratings") in check.detail


def test_truncate_bounds_max_tokens_within_context(policy):
    lengths = [(10, 1), (10, 48), (10, 240), (policy.context_length - 2, 1)]
    requests = [
        GenerationRequest(HISTORY, [1] * prompt_length, SamplingParams(max_tokens))
        for prompt_length, max_tokens in lengths
    ]
    eval_set = EvalSet(policy, SYSTEM_PROMPT, SamplingParams(512), requests).truncate()
    assert [request.sampling.max_tokens for request in eval_set.requests] == [16, 48, 128, 2]


def test_estimate_kl_takes_more_replies_only_near_budget(policy, candidate):
    sampling = replace(SAMPLING, seed=1)
    eval_set = EvalSet(policy, SYSTEM_PROMPT, sampling, []).pad_with_default_prompts()
    kl = EvalRun(eval_set, candidate, None).estimate_kl(range(48))
    budgets = 1e-9, kl.upper_bound, 1e3
    gates = [Gate(eval_set, None, None, max_kl, None) for max_kl in budgets]
    assert [gate.estimate_kl(candidate).count for gate in gates] == [16, 48, 16]


def test_estimate_kl_finds_kl_concentrated_in_skipped_prompts(policy, candidate):
    eval_set = EvalSet(policy, SYSTEM_PROMPT, replace(SAMPLING, seed=1), [])
    eval_set = eval_set.pad_with_default_prompts()
    # A low temperature magnifies the difference between two policies.
    requests = list(eval_set.requests)
    for index in eval_set.sampling_order[-6:]:
        sampling = replace(requests[index].sampling, temperature=0.01)
        requests[index] = replace(requests[index], sampling=sampling)
    eval_set = replace(eval_set, requests=requests)
    first_kl = EvalRun(eval_set, candidate, None).estimate_kl(eval_set.sampling_order[:16])
    max_kl = 1.5 * first_kl.upper_bound
    assert Gate(eval_set, None, None, max_kl, None).estimate_kl(candidate).mean > max_kl
