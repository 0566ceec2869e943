from dataclasses import replace

import pytest
import torch
from numpy.random import default_rng

from model.config import SelectorConfig
from model.policies.selector.policy import select
from model.policies.selector.types import (
    Decision,
    ImportedRating,
    Item,
    LoggedCandidate,
    SelectorRating,
)
from model.policies.selector.weights import SelectorWeights
from model.training.online.selector import (
    has_outdated_exemplars,
    run_selector_round,
    train_selector,
)
from model.training.online.selector_data import build_examples, collate_examples
from model.training.online.selector_fit import compute_policy_loss, fit_feature_weights
from model.types import Message
from tests.support.selector import ANSWERS, ask, build_index, get_choice_id

CONFIG = SelectorConfig()
# The untrained selector takes these for "I lost my bank card", but they are about its delivery.
QUESTION = "my bank card is lost in the post"
VARIANTS = [f"{QUESTION} {number}" for number in range(24)]


def make_rating(question, item_id, score, rater, probability=0.5):
    if item_id is None:
        return SelectorRating(Decision(question, (), 1.0, None), score, rater)
    candidate = LoggedCandidate(item_id, "answer", {}, probability)
    return SelectorRating(Decision(question, (candidate,), 0.0, 0), score, rater)


def make_crowd_ratings(right="new", wrong="lost", prefix="user"):
    return [
        make_rating(question, item_id, score, f"{prefix}-{item_id}-{number}")
        for number, question in enumerate(VARIANTS)
        for item_id, score in [(right, 1), (wrong, -1)]
    ]


def train_weights(index, ratings, imported=()):
    return SelectorWeights.from_bytes(train_selector(ratings, imported, [], index, CONFIG))


@pytest.fixture
def index():
    return build_index()


def test_train_selector_learns_from_thumbs(index):
    assert get_choice_id(index, QUESTION) == "lost"
    weights = train_weights(index, make_crowd_ratings())
    assert get_choice_id(index, QUESTION, weights=weights) == "new"
    assert get_choice_id(index, "I lost my bank card", weights=weights) == "lost"
    assert get_choice_id(index, "your opening hours", weights=weights) == "hours"


def test_train_selector_learns_from_imported_ratings(index):
    imported = [ImportedRating(question, "It takes five days.", 1) for question in VARIANTS]
    imported.append(ImportedRating(QUESTION, "Not an approved answer.", 1))
    assert get_choice_id(index, QUESTION, weights=train_weights(index, [], imported)) == "new"


def test_train_selector_learns_to_decline_excerpts():
    index = build_index([Item("hire", "passage", "Hiring a tandem costs $40 a day.", "Tandem")])
    decision = ask(index, "hiring a tandem abroad").to_decision()
    assert decision.choice_index is not None
    index.upsert(Item("hire", "passage", "Hiring a tandem costs $45 a day.", "Tandem"))
    weights = train_weights(index, [SelectorRating(decision, -1, None)] * 60)
    assert get_choice_id(index, "hiring a tandem abroad", weights=weights) is None


def test_train_selector_keeps_codes_apart():
    codes = ["E101", "E102", "E103"]
    items = [
        Item(c, "answer", "Restart.", questions=(f"What does error {c} mean?",)) for c in codes
    ]
    index = build_index([*items, ANSWERS[3]])
    prefix = "the display shows error"
    weights = train_weights(index, [make_rating(f"{prefix} {c}", c, 1, c) for c in codes])
    choices = [get_choice_id(index, f"{prefix} {c}", weights=weights) for c in [*codes, "E999"]]
    assert choices == [*codes, None]


def test_train_selector_ignores_thumbs_on_fallbacks(index):
    def train_with_fallbacks(score):
        fallbacks = [make_rating(f"card fee {n}", None, score, f"user-{n}") for n in range(30)]
        return train_selector(make_crowd_ratings() + fallbacks, [], [], index, CONFIG)

    assert train_with_fallbacks(-1) == train_with_fallbacks(1)


@pytest.mark.parametrize("questions", [[QUESTION] * 24, VARIANTS])
def test_train_selector_discounts_one_raters_repeats(index, questions):
    honest = [make_rating(f"opening hours {n}", "hours", 1, f"user-{n}") for n in range(12)]
    repeats = [
        make_rating(question, item_id, score, "repeater")
        for question in questions
        for item_id, score in [("new", 1), ("lost", -1)]
    ]
    weights = train_weights(index, honest + repeats)
    assert get_choice_id(index, QUESTION, weights=weights) == "lost"


def make_clear_ratings(rater, scores):
    """Return ratings of replies that the untrained selector is sure of."""
    questions = [(f"{item.questions[0]} please", item.id) for item in ANSWERS]
    return [
        make_rating(question, item_id, score, rater)
        for (question, item_id), score in zip(questions, scores, strict=True)
    ]


def test_train_selector_ignores_random_raters(index):
    patterns = [(1, -1, 1, -1), (-1, 1, -1, 1), (1, 1, -1, -1), (-1, -1, 1, 1)] * 10
    ratings = [r for n, p in enumerate(patterns) for r in make_clear_ratings(f"user-{n}", p)]
    assert train_selector(ratings, [], [], index, CONFIG) == SelectorWeights().to_bytes()


def test_fit_feature_weights_detects_inverted_raters(index):
    signs = [-1] * 3 + [1] * 7
    ratings = [r for n, s in enumerate(signs) for r in make_clear_ratings(f"user-{n}", [s] * 4)]
    batch = collate_examples(build_examples(ratings, [], [], index, CONFIG))
    _, flip_rates = fit_feature_weights("answer", batch, CONFIG)
    assert flip_rates[batch.scores < 0].min() > 0.5
    assert flip_rates[batch.scores > 0].max() < 0.2


def test_train_selector_stores_no_user_text(index):
    data = train_selector(make_crowd_ratings(), [], ["my secret bank card"], index, CONFIG)
    assert SelectorWeights.from_bytes(data).exemplars is not None
    assert not any(text in data for text in (b"secret", b"post", b"user-"))


def test_train_selector_weights_survive_edits(index):
    weights = train_weights(index, make_crowd_ratings())
    index.upsert(replace(ANSWERS[2], text="It takes a week."))
    index.remove("hours")
    assert ask(index, QUESTION, weights=weights).choice.text == "It takes a week."
    index.remove("new")
    assert get_choice_id(index, QUESTION, weights=weights) != "new"
    assert (
        get_choice_id(index, QUESTION, weights=train_weights(index, make_crowd_ratings())) is None
    )


def test_select_declines_after_confirmed_answer_is_removed():
    index = build_index([ANSWERS[0], ANSWERS[3]])
    questions = [f"opening hours {word}" for word in ("today", "please", "tomorrow")]
    weights = train_weights(index, [make_rating(q, "hours", 1, q) for q in questions])
    index.remove("hours")
    assert get_choice_id(index, questions[0], weights=weights) is None


def test_select_declines_unknown_code_near_confirmed_questions():
    codes = ["E101", "E102", "E103"]
    items = [
        Item(c, "answer", "Restart.", questions=(f"What does error {c} mean?",)) for c in codes
    ]
    index = build_index([*items, ANSWERS[3]])
    ratings = [make_rating(f"meaning of error {c}", c, 1, c) for c in codes]
    weights = train_weights(index, ratings)
    assert get_choice_id(index, "meaning of error E102", weights=weights) == "E102"
    assert get_choice_id(index, "meaning of error E999", weights=weights) is None
    [query] = index.build_queries(["meaning of error E999"])
    assert weights.exemplars.consult_neighbors(index, query, ["parking"]).similar_count == 0


def test_select_added_answer_overrides_exemplars(index):
    weights = train_weights(index, make_crowd_ratings())
    index.upsert(Item("post", "answer", "Call us.", questions=("My card is lost in the post",)))
    assert get_choice_id(index, QUESTION, weights=weights) == "post"


def test_select_follows_an_added_question_until_it_is_removed(index):
    weights = train_weights(index, make_crowd_ratings())
    hours = index.get_item("hours")
    index.upsert(replace(hours, questions=(*hours.questions, f"{QUESTION} office")))
    assert get_choice_id(index, f"{QUESTION} office today", weights=weights) == "hours"
    index.upsert(hours)
    assert get_choice_id(index, f"{QUESTION} office today", weights=weights) == "new"


def test_select_guesses_where_a_question_is_common_and_untested(index):
    question = "bank card fee"
    similar = [f"{question} {word}" for word in "abcdefghijklmnopqrstuvwx"]
    unrelated = [make_rating(f"opening hours {n}", "hours", 1, f"user-{n}") for n in range(12)]

    def get_fallback_probability(ratings, unrated):
        config = replace(CONFIG, max_unrated_duplicates=99, wrong_answer_penalty=99)
        data = train_selector(ratings, [], unrated, index, config)
        history = [Message("user", question)]
        weights = SelectorWeights.from_bytes(data)
        selection = select(index, history, weights, 1.0, default_rng(0), config)
        assert selection.to_decision().is_explored == (selection.choice is not None)
        return selection.fallback_probability

    rejections = [
        make_rating(text, item_id, -1, f"user-{item_id}-{number}")
        for number, text in enumerate(similar)
        for item_id in ("lost", "new")
    ]
    assert get_fallback_probability([], similar) == 1
    assert get_fallback_probability(unrelated, similar) < 0.5
    assert get_fallback_probability(unrelated + rejections, []) == 1


def test_train_selector_keeps_ratings_under_a_flood_of_unrated_repeats(index):
    flood = [f"{QUESTION} {'a' * count}" for count in range(1, 200)]
    data = train_selector(make_crowd_ratings(), [], flood, index, CONFIG)
    assert get_choice_id(index, f"{QUESTION} a", weights=SelectorWeights.from_bytes(data)) == "new"


def test_run_selector_round_refits_after_a_knowledge_change(index):
    parent = train_weights(index, make_crowd_ratings())
    ratings = [replace(rating, is_new=False) for rating in make_crowd_ratings()]
    assert run_selector_round(ratings, [], [], index, parent, CONFIG, 0).evaluation.is_unchanged
    index.remove("new")
    index.upsert(Item("post", "answer", "Call us.", questions=("My card is lost in the post",)))
    assert has_outdated_exemplars(parent, index)
    result = run_selector_round(ratings, [], [], index, parent, CONFIG, 0)
    assert not has_outdated_exemplars(SelectorWeights.from_bytes(result.weights), index)


def test_compute_policy_loss_gradient_is_advantage_times_ratio(index):
    config = replace(CONFIG, fallback_reward=-0.2, policy_gradient_weight=1.0)
    ratings = [make_rating(QUESTION, "new", -1, "user", probability=0.5)]
    batch = collate_examples(build_examples(ratings, [], [], index, config))
    log_probs = torch.full((1, 5), 0.2).log().requires_grad_()
    compute_policy_loss(log_probs, batch, torch.zeros(1), config).backward()
    assert log_probs.grad[0, batch.columns[0]] == pytest.approx(-(-1 + 0.2) * 0.2 / 0.5)
    assert log_probs.grad.count_nonzero() == 1


def test_run_selector_round_passes_an_improvement(index):
    result = run_selector_round(make_crowd_ratings(), [], [], index, SelectorWeights(), CONFIG, 0)
    assert result.evaluation.passed
    assert result.evaluation.gain.confidence_interval[0] > 0


def test_run_selector_round_rejects_a_regression(index):
    parent = train_weights(index, make_crowd_ratings())
    outdated = [replace(r, is_new=False) for r in make_crowd_ratings("lost", "new", "old")]
    result = run_selector_round(
        outdated * 2 + make_crowd_ratings(), [], [], index, parent, CONFIG, 0
    )
    assert not result.evaluation.passed
    assert result.evaluation.gain.value < 0


@pytest.mark.parametrize("ratings", [[], make_crowd_ratings("lost", "new")])
def test_run_selector_round_reports_no_change(index, ratings):
    evaluation = run_selector_round(ratings, [], [], index, SelectorWeights(), CONFIG, 0).evaluation
    assert evaluation.is_unchanged
    assert not evaluation.passed
