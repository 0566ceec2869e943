import numpy as np

from app.store import selector_data
from app.training.fix_cases import check_fix_cases, load_fix_cases
from model.policies.selector.weights import SelectorWeights
from tests.support.inbox import REFUND_QUESTIONS, Inbox


def test_check_fix_cases_rejects_selector_that_loses_fix(start_service):
    inbox = Inbox(start_service(model="none"))
    fix = inbox.add_fix("answer", REFUND_QUESTIONS[:1], answer="Mail us.")
    inbox.add_fix("link", ["When can I visit?"], item_id=inbox.find_answer_id("We open at nine."))
    services = inbox.service.services
    with services.database.read() as session:
        cases = load_fix_cases(session)
    index = services.knowledge.refresh().search_index
    untrained = SelectorWeights()
    declining = SelectorWeights({"answer": np.zeros(len(untrained.get_parameters("answer")))})
    assert check_fix_cases(cases, index, untrained, declining).passed
    check = check_fix_cases(cases[::-1], index, declining, untrained)
    assert not check.passed
    assert "loses 2 of the 2" in check.detail
    assert fix["id"] in check.detail


def test_list_decision_rewards_omits_complaints_about_manner(start_service):
    inbox = Inbox(start_service(model="none"))
    for user, score, comment in (("a", -1, "Too long"), ("b", -1, "Wrong"), ("c", 1, "Too long")):
        inbox.ask("What are the opening hours?", user, score, comment)
    with inbox.service.services.database.read() as session:
        rewards = selector_data.list_decision_rewards(session, 100)
    assert [reward.user for reward in rewards] == ["b", "c"]
