import numpy as np
import pytest

from model.policies.search.ranking import rank_items
from model.policies.selector.terms import extract_word_terms
from model.policies.selector.text_index import TextIndex

TEXTS = {
    "a": ["red bike", "blue bike"],
    "b": ["the"],
    "c": ["green helmet", "red helmet", "lock"],
    "d": ["red lamp"],
}


def add_item(index, item_id):
    embeddings = np.array([[len(text), ord(item_id)] for text in TEXTS[item_id]], np.float32)
    index.add_rows(item_id, TEXTS[item_id], embeddings)


def test_rank_items_scores_item_as_best_row():
    scores = np.array([0.25, 0.5, -np.inf, 0.75, 0.5])
    items = np.array([7, 4, 1, 7, 2])
    assert list(rank_items(scores, items, 10).items()) == [(7, 0.75), (2, 0.5), (4, 0.5)]
    assert list(rank_items(scores, items, 2)) == [7, 2]
    assert rank_items(scores[:0], items[:0], 2) == {}


@pytest.mark.parametrize("removed_ids", ["a", "ac", "abc"])  # masked, compacted and emptied
def test_score_rows_after_updates_matches_new_index(removed_ids):
    terms = extract_word_terms("red helmet lamp saddle")
    embedding = np.array([1, 2], np.float32)
    updated = TextIndex(extract_word_terms)
    for item_id in "abc":
        add_item(updated, item_id)
        updated.score_rows(terms, embedding)
    for item_id in removed_ids:
        updated.remove_rows(item_id)
    add_item(updated, "d")
    rebuilt = TextIndex(extract_word_terms)
    for item_id in updated.rows:
        add_item(rebuilt, item_id)

    scores = updated.score_rows(terms, embedding)
    expected = rebuilt.score_rows(terms, embedding)
    assert expected.coverage[-1] > 0
    assert scores.coverage[scores.is_live] == pytest.approx(expected.coverage)
    assert scores.cosine[scores.is_live] == pytest.approx(expected.cosine)
    assert updated.compute_item_numbers().tolist() == rebuilt.compute_item_numbers().tolist()
    assert not updated.has_any_term({"bik", "saddl"})
