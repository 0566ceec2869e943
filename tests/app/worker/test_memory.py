"""The worker holds the generator only while a round trains it."""

from unittest.mock import Mock
from weakref import ref

import pytest

from app.store import knowledge_answers
from app.training import round as round_module
from model.policies.transformer import loading
from tests.support.selector import ANSWERS


@pytest.fixture
def network_references(monkeypatch):
    """A weak reference to each network that is loaded for training."""
    references = []
    load_network = loading._load_network

    def record_network(base_model, plan):
        network = load_network(base_model, plan)
        if plan.linear_config.for_training:
            references.append(ref(network))
        return network

    monkeypatch.setattr(loading, "_load_network", record_network)
    return references


def test_run_iteration_frees_generator_after_round(network_references, start_bot, training):
    bot = start_bot()
    training.is_real = True
    for index in range(4):
        bot.add_rated_reply(1 if index % 2 else -1, f"user-{index}", max_tokens=4)
    assert not network_references

    assert bot.run_round()["state"] == "done"

    training.calls.clear()
    assert [reference() for reference in network_references] == [None]


def test_run_iteration_selector_round_loads_no_generator(
    network_references, start_bot, monkeypatch
):
    fit_selector = Mock(wraps=round_module.fit_selector)
    monkeypatch.setattr(round_module, "fit_selector", fit_selector)
    bot = start_bot()
    with bot.database.write() as session:
        for item in ANSWERS:
            knowledge_answers.add_answer(session, list(item.questions), item.text)
    bot.add_rated_reply(message=ANSWERS[0].questions[0], temperature=0)

    assert bot.run_round()["state"] == "done"

    fit_selector.assert_called_once()
    assert not network_references
