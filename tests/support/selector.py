"""A small knowledge base for the selector's tests."""

import numpy as np

from model.policies.selector.index import SearchIndex
from model.policies.selector.policy import select
from model.policies.selector.types import Item
from model.policies.selector.weights import SelectorWeights
from model.types import Message

ANSWERS = [
    Item("hours", "answer", "We open at nine.", questions=("What are your opening hours?",)),
    Item("lost", "answer", "Freeze it in the app.", questions=("I lost my bank card",)),
    Item("new", "answer", "It takes five days.", questions=("When will my bank card arrive?",)),
    Item("parking", "answer", "Behind the bakery.", questions=("Is there parking nearby?",)),
]


def build_index(items=ANSWERS, encoder=None, reranker=None):
    index = SearchIndex(encoder, reranker)
    for item in items:
        index.upsert(item)
    return index


def ask(index, *questions, weights=None, temperature=0.0, seed=0):
    history = [Message("user", question) for question in questions]
    rng = np.random.default_rng(seed)
    return select(index, history, weights or SelectorWeights(), temperature, rng)


def get_choice_id(index, *questions, **options):
    choice = ask(index, *questions, **options).choice
    return choice and choice.item_id
