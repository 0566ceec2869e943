"""The comparison of a reply with its passage, and the split of a rating's blame."""

import numpy as np
import pytest

from model.policies.transformer.rag_prompt import add_passages
from model.rewards.feedback import Feedback
from model.rewards.grounding import AnswerLocator
from model.types import Exchange, Message
from tests.model.rewards.synthetic import UNUSUAL_EXCHANGES, fit_reward_model

QUESTION = "What does tandem hire cost?"
OTHER = "Our workshop repairs punctures, brakes and gears."
ANSWER = "Tandem hire has a cost of $40 a day, with helmets included."
PASSAGE = f"{OTHER} {ANSWER}"
INVENTED = f"{ANSWER} Every rider also gets lunch, a souvenir map, sunscreen, gloves and a guide."


def make_exchange(reply, passage=PASSAGE, *, finished=True):
    history = add_passages([Message("system", "Be kind."), Message("user", QUESTION)], [passage])
    return Exchange(tuple(history), reply, finished)


def get_prior(passage=PASSAGE):
    return AnswerLocator().locate_answer(QUESTION, passage)


@pytest.mark.parametrize(
    "reply",
    [
        ANSWER,
        "$40.",
        "Sure, it is $40 a day. Enjoy the ride!",
        "Renting a tandem comes to $40 daily, and the price covers helmets.",
    ],
)
def test_score_reply_accepts_faithful_answer(reply):
    assert get_prior().score_reply(reply).reward_factor == 1


@pytest.mark.parametrize("reply", [PASSAGE, INVENTED, "Tandem hire has a cost of $45 a day."])
def test_score_reply_penalizes_paste_and_invention(reply):
    assert get_prior().score_reply(reply).reward_factor < 0.6


def test_score_reply_restated_question_covers_nothing():
    assert get_prior().score_reply(QUESTION).coverage == 0


@pytest.mark.parametrize(
    "passage", [ANSWER, f"{ANSWER}\n\n- {OTHER}", f"{ANSWER}\n\n```\n{OTHER}\n```"]
)
def test_score_reply_allows_paste_of_single_unit(passage):
    assert get_prior(passage).score_reply(passage).reward_factor == 1


def test_compute_selector_share_counts_any_sentence_of_unrelated_passage():
    prior = get_prior(f"{OTHER} Lunch is served at noon. Dogs are welcome.")
    assert prior.compute_selector_share(OTHER) == pytest.approx(1)
    assert prior.compute_selector_share("The reference doesn't say.") == 0.25


def test_score_exchange_ignores_cut_time():
    exchange = make_exchange("It opens at 9:", "It opens at 9:30.", finished=False)
    assert not AnswerLocator().score_exchange(exchange).has_unsupported_facts


def test_score_exchange_ignores_cut_number():
    locator = AnswerLocator()
    assert not locator.score_exchange(
        make_exchange("It is $4", finished=False)
    ).has_unsupported_facts
    assert locator.score_exchange(make_exchange("It is $4")).has_unsupported_facts


@pytest.mark.parametrize("text", [exchange.reply for exchange in UNUSUAL_EXCHANGES])
def test_compute_passage_posterior_handles_unusual_text(text):
    scores = get_prior(f"{text} {PASSAGE}").score_reply(text)
    assert 0 < scores.compute_passage_posterior(-1, 0.5) <= 0.5


def test_locate_answer_follows_reranker():
    class FirstSentenceScorer:
        def score_texts(self, query, texts):
            return np.array([9.0, -9.0])

    prior = AnswerLocator(FirstSentenceScorer).locate_answer(QUESTION, PASSAGE)
    assert prior.answer == OTHER
    assert get_prior().answer == ANSWER


def test_fit_blames_generator_only_for_misused_passage():
    def get_weight(reply, score):
        return fit_reward_model([Feedback(make_exchange(reply), score, "ann", 1, 0.6)]).weights[0]

    # A disliked reply that states the passage's answer shows that the passage was wrong.
    assert get_weight(ANSWER, -1) < 0.25
    assert get_weight(OTHER, -1) > 0.55
    assert get_weight(ANSWER, 1) > 0.9


def test_compute_rewards_penalizes_liked_paste_and_replaced_generation():
    feedback = [
        Feedback(make_exchange(ANSWER), 1, "ann"),
        Feedback(make_exchange(PASSAGE), 1, "ann"),
        Feedback(make_exchange(ANSWER), 1, "ann", is_replacement=True),
        Feedback(make_exchange("In 2025 it is $40."), 1, "ann"),
    ]
    model = fit_reward_model(feedback)
    for rewards in (model.compute_rewards([1, 1, 1, 1]), model.penalize_scores(feedback)):
        stated, pasted, replaced, with_title_fact = rewards
        assert stated == with_title_fact == 1 > 0 > pasted > replaced == -1


def test_predict_reads_passage():
    """Each reply is liked with one passage and disliked with the other."""
    answers = [ANSWER, "Tandem hire has a cost of two tokens, paid at the kiosk."]
    feedback = [
        Feedback(make_exchange(reply, f"{OTHER} {answer}"), 1 if reply == answer else -1, "ann")
        for answer in answers * 10
        for reply in answers
    ]
    model = fit_reward_model(feedback)
    unseen = "Tandem hire has a cost that depends on season and frame size."
    exchanges = [make_exchange(reply, f"{OTHER} {unseen}") for reply in (unseen, OTHER)]
    pasted = make_exchange(f"{OTHER} {unseen}", f"{OTHER} {unseen}")
    invented = make_exchange(f"{unseen} It is $45.", f"{OTHER} {unseen}")
    assert model.is_reliable
    for predict in (model.predict, model.predict_with_trees):
        stated, missed, paste, invention = predict([*exchanges, pasted, invented])
        assert stated > 0.5 > 0 > max(missed, paste) > invention == -1
