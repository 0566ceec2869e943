"""The excerpts of the passages that a search found, and their features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from model.policies.selector.excerpts import extract_excerpts
from model.policies.selector.identifiers import (
    Identifiers,
    conflicts_with_passage,
    extract_identifiers,
)
from model.policies.selector.terms import extract_word_terms
from model.policies.selector.types import Candidate, Item

_EXCERPT_COUNT = 6


class PassageMatch(NamedTuple):
    """A passage's similarities to a query."""

    item: Item
    dense: float
    lexical: float


def build_excerpt_candidates(
    matches: Sequence[PassageMatch], identifiers: Identifiers, idf: dict[str, float]
) -> list[Candidate]:
    """Return the best excerpts of `matches`. `identifiers` and `idf` are of the query's terms."""
    candidates = [
        candidate for match in matches for candidate in _iter_candidates(match, identifiers, idf)
    ]
    candidates.sort(key=_score_excerpt, reverse=True)
    return candidates[:_EXCERPT_COUNT]


def _iter_candidates(
    match: PassageMatch, identifiers: Identifiers, idf: dict[str, float]
) -> Iterator[Candidate]:
    passage = match.item
    title_terms = extract_word_terms(passage.title)
    total_idf = sum(idf.values()) or 1

    def compute_coverage(text: str) -> float:
        terms = extract_word_terms(text) | title_terms
        return sum(weight for term, weight in idf.items() if term in terms) / total_idf

    required_words = identifiers.names | identifiers.numbers
    missing_words = required_words - extract_identifiers(passage.titled_text).words
    for excerpt in extract_excerpts(passage.text, compute_coverage):
        if identifiers.codes and conflicts_with_passage(
            identifiers, Identifiers(f"{passage.title}\n{excerpt.text}")
        ):
            continue
        features = {
            "passage_dense": match.dense,
            "passage_lexical": match.lexical,
            "excerpt_lexical": compute_coverage(excerpt.text),
            "sentence_lexical": excerpt.relevance,
            "missing_identifiers": len(missing_words) / max(len(required_words), 1),
        }
        yield Candidate(passage.id, "passage", excerpt.text, features)


def _score_excerpt(candidate: Candidate) -> float:
    names = ("passage_dense", "passage_lexical", "excerpt_lexical", "sentence_lexical")
    return sum(candidate.features[name] for name in names)
