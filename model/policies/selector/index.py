"""The in-memory search index: stores the items, and finds those that match a query."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from threading import RLock
from zlib import crc32

import numpy as np

from model.policies.search.ranking import rank_items
from model.policies.selector.answer_features import AnswerMatch, build_answer_candidates
from model.policies.selector.encoders import SearchEncoder
from model.policies.selector.excerpt_features import PassageMatch, build_excerpt_candidates
from model.policies.selector.follow_ups import has_follow_up_terms, may_change_subject
from model.policies.selector.identifiers import Identifiers, conflicts_with_answer
from model.policies.selector.record_numbers import find_record_numbers, has_same_format
from model.policies.selector.reranker import TextScorer
from model.policies.selector.terms import (
    extract_character_terms,
    extract_word_terms,
    normalize_question,
)
from model.policies.selector.text_index import RowScores, TextIndex
from model.policies.selector.types import Candidate, Item
from model.types import Floats

_ANSWER_COUNT = 16
_PASSAGE_COUNT = 5
_RERANK_COUNT = 4
_RERANKER_SCALE = 10  # brings its logits to the range of the other features
_HASHED_DIMENSION = 512
_MIN_FOLLOW_UP_SIMILARITY = 0.25
# BM25's length normalization for binary term frequencies, against a fixed typical length.
_LENGTH_NORMALIZATION = 0.15
_TYPICAL_TERM_COUNT = 50


@dataclass(frozen=True)
class Query:
    text: str
    embedding: Floats | None

    @cached_property
    def vector(self) -> Floats:
        """The embedding, or hashed character n-grams if there is no encoder."""
        return _hash_terms(self.text) if self.embedding is None else self.embedding

    @cached_property
    def word_terms(self) -> set[str]:
        return extract_word_terms(self.text)

    @cached_property
    def identifiers(self) -> Identifiers:
        return Identifiers(self.text)


class SearchIndex:
    """Thread-safe. Without an `encoder`, search is lexical."""

    def __init__(
        self, encoder: SearchEncoder | None = None, reranker: TextScorer | None = None
    ) -> None:
        self.encoder = encoder
        self.reranker = reranker
        self._items: dict[str, Item] = {}
        self._answer_ids: dict[str, list[str]] = {}  # by normalized question
        self._questions = TextIndex(extract_character_terms)
        self._answers = TextIndex(extract_word_terms)
        self._passages = TextIndex(extract_word_terms)
        self._lock = RLock()

    def __len__(self) -> int:
        return len(self._items)

    @property
    def encoder_name(self) -> str:
        return self.encoder.name if self.encoder else "none"

    @property
    def item_ids(self) -> set[str]:
        with self._lock:
            return set(self._items)

    def get_item(self, item_id: str) -> Item | None:
        return self._items.get(item_id)

    def list_answers(self) -> list[Item]:
        with self._lock:
            return [self._items[item_id] for item_id in self._answers.rows]

    def get_questions(self, item_id: str) -> list[Query]:
        """Return an answer's questions, or its text if it has none. Empty if it was removed."""
        with self._lock:
            item = self._items.get(item_id)
            if item is None:
                return []
            texts = item.questions or [item.text]
            if self.encoder is None:
                return [Query(text, None) for text in texts]
            embeddings = self._questions.get_embeddings(item_id).copy()
        return list(map(Query, texts, embeddings, strict=True))

    def calibrate_cosines(self, cosines: Floats) -> Floats:
        return self.encoder.calibrate_cosines(cosines) if self.encoder else cosines

    def upsert(self, item: Item, embeddings: Floats | None = None) -> None:
        """Add or replace `item`. `embeddings` are `embed_items`'s, and are computed if None."""
        text_embedding = question_embeddings = None
        if self.encoder:
            if embeddings is None:
                [embeddings] = self.encoder.embed_items([item])
            if len(embeddings) != 1 + len(item.questions):
                raise ValueError(
                    f"item {item.id} has {len(item.questions)} questions, so embeddings must have "
                    f"{1 + len(item.questions)} rows, not {len(embeddings)}"
                )
            text_embedding, question_embeddings = embeddings[:1], embeddings[1:]
        with self._lock:
            self.remove(item.id)
            self._items[item.id] = item
            if item.kind == "passage":
                self._passages.add_rows(item.id, [item.titled_text], text_embedding)
                return
            self._answers.add_rows(
                item.id, ["\n".join([*item.questions, item.text])], text_embedding
            )
            if item.questions:
                self._questions.add_rows(item.id, item.questions, question_embeddings)
            else:
                self._questions.add_rows(item.id, [item.text], text_embedding)
            for key in set(map(normalize_question, item.questions)):
                self._answer_ids.setdefault(key, []).append(item.id)

    def remove(self, item_id: str) -> None:
        with self._lock:
            item = self._items.pop(item_id, None)
            if item is None:
                return
            for text_index in (self._questions, self._answers, self._passages):
                text_index.remove_rows(item_id)
            if item.kind == "answer":
                for key in set(map(normalize_question, item.questions)):
                    self._answer_ids[key].remove(item_id)
                    if not self._answer_ids[key]:
                        del self._answer_ids[key]

    def build_queries(self, texts: list[str]) -> list[Query]:
        if self.encoder is None or not texts:
            return [Query(text, None) for text in texts]
        return list(map(Query, texts, self.encoder.embed_queries(texts), strict=True))

    def find_exact_answer(self, text: str) -> Item | None:
        """Return the answer that has the question `text`: verbatim if any, then the last added."""
        with self._lock:
            item_ids = self._answer_ids.get(normalize_question(text), [])
            answers = [self._items[item_id] for item_id in reversed(item_ids)]
        return max(answers, key=lambda answer: text.strip() in answer.questions, default=None)

    def search_answers(self, query: Query, required_ids: Collection[str] = ()) -> list[Candidate]:
        """Return the nearest answers, and those of `required_ids` that exist."""
        terms = extract_character_terms(query.text)
        with self._lock:
            if not self._answers.rows:
                return []
            questions = self._questions.score_rows(terms, query.embedding)
            texts = self._answers.score_rows(query.word_terms, query.embedding)
            # Approximates the TF-IDF cosine without row norms, which would change with each update.
            length_ratios = np.minimum(len(terms) / np.maximum(questions.term_counts, 1), 1)
            lexical = questions.coverage * np.sqrt(length_ratios)
            dense = self._get_dense_scores(questions.cosine, lexical)
            text_lexical = _normalize_coverage(texts)
            text_dense = self._get_dense_scores(texts.cosine, text_lexical)
            # Both fields hold the answers in the same order.
            text_rows = np.flatnonzero(texts.is_live)[self._questions.compute_item_numbers()]
            row_scores = (3 * dense + lexical)[questions.is_live]
            row_scores += (text_dense + text_lexical)[text_rows]
            nearest_rows = rank_items(row_scores, text_rows, _ANSWER_COUNT)
            nearest_ids = [self._answers.item_ids[row] for row in nearest_rows]
            nearest_ids += sorted(
                i for i in required_ids if i in self._answers.rows and i not in nearest_ids
            )
            matches = []
            for item_id in nearest_ids:
                item = self._items[item_id]
                if item_id not in required_ids and conflicts_with_answer(query.identifiers, item):
                    continue
                rows = np.array(self._questions.rows[item_id])
                order = np.argsort(-dense[rows])
                text_row = self._answers.rows[item_id].start
                match = AnswerMatch(
                    item,
                    dense[rows[order]],
                    float(lexical[rows].max()),
                    float(text_dense[text_row]),
                    float(text_lexical[text_row]),
                    self._questions.get_embeddings(item_id)[order] if self.encoder else None,
                    self._answers.get_embeddings(item_id).copy() if self.encoder else None,
                )
                matches.append(match)
        return build_answer_candidates(matches, query.identifiers, self.encoder)

    def search_passages(self, query: Query) -> list[Candidate]:
        """Return the best excerpts of the nearest passages, not yet reranked."""
        query, record_numbers = self._remove_record_numbers(query)
        with self._lock:
            if not self._passages.rows:
                return []
            scores = self._passages.score_rows(query.word_terms, query.embedding)
            idf = self._passages.compute_idf(query.word_terms)
            lexical = _normalize_coverage(scores)
            dense = self._get_dense_scores(scores.cosine, lexical)
            live_rows = np.flatnonzero(scores.is_live)
            rows = rank_items((dense + lexical)[live_rows], live_rows, _PASSAGE_COUNT)
            passages = [self._items[self._passages.item_ids[row]] for row in rows]
        # A passage with a number of the same format is about another record.
        matches = [
            PassageMatch(passage, float(dense[row]), float(lexical[row]))
            for row, passage in zip(rows, passages, strict=True)
            if not any(has_same_format(passage.titled_text, number) for number in record_numbers)
        ]
        return build_excerpt_candidates(matches, query.identifiers, idf)

    def rerank_excerpts(self, query: Query, candidates: list[Candidate]) -> list[Candidate]:
        """Return the first `candidates`, with the reranker's score as a feature."""
        if self.reranker is None:
            return candidates
        candidates = candidates[:_RERANK_COUNT]
        texts = [self._get_titled_text(candidate) for candidate in candidates]
        query, _ = self._remove_record_numbers(query)
        scores = self.reranker.score_texts(query.text, texts) / _RERANKER_SCALE
        return [
            replace(candidate, features=candidate.features | {"reranker": score})
            for candidate, score in zip(candidates, scores.tolist(), strict=True)
        ]

    def matches_follow_up(self, candidate: Candidate, follow_up: Query, terms: set[str]) -> bool:
        """Whether `candidate` covers `terms`, or is near `follow_up` if no item has any."""
        with self._lock:
            item = self._items.get(candidate.item_id)
            if item is None:
                return False
            text = "\n".join([*item.questions, self._get_titled_text(candidate)])
            if has_follow_up_terms(follow_up.text, terms, extract_word_terms(text)):
                return True
            if follow_up.embedding is None or may_change_subject(follow_up.text):
                return False
            text_index = self._questions if item.kind == "answer" else self._passages
            cosines = text_index.get_embeddings(item.id) @ follow_up.embedding
            is_known = any(field.has_any_term(terms) for field in (self._answers, self._passages))
        similarity = float(self.calibrate_cosines(cosines).max())
        return not is_known and similarity >= _MIN_FOLLOW_UP_SIMILARITY

    def _get_titled_text(self, candidate: Candidate) -> str:
        item = self._items.get(candidate.item_id)
        return replace(item, text=candidate.text).titled_text if item else candidate.text

    def _remove_record_numbers(self, query: Query) -> tuple[Query, list[str]]:
        """Return `query` without the record numbers that no passage has, and those numbers."""
        text = query.text
        removed_numbers = []
        for number in find_record_numbers(query.text):
            longest_part = max(extract_word_terms(number), key=_count_digits)
            with self._lock:
                is_known = self._passages.has_any_term([longest_part])
            if not is_known:
                text = text.replace(number, "")
                removed_numbers.append(number)
        return Query(text, query.embedding), removed_numbers

    def _get_dense_scores(self, cosines: Floats, lexical: Floats) -> Floats:
        """Without an encoder, the `lexical` scores substitute for the cosines."""
        return self.encoder.calibrate_cosines(cosines) if self.encoder else np.sqrt(lexical)


def _count_digits(text: str) -> int:
    return sum(map(str.isdigit, text))


def _hash_terms(text: str) -> Floats:
    vector = np.zeros(_HASHED_DIMENSION, np.float32)
    for term in extract_character_terms(text):
        sign, bucket = divmod(crc32(term.encode()) % (2 * _HASHED_DIMENSION), _HASHED_DIMENSION)
        vector[bucket] += 2 * sign - 1
    return vector / max(float(np.linalg.norm(vector)), 1.0)


def _normalize_coverage(scores: RowScores) -> Floats:
    excess_length = np.maximum(scores.term_counts / _TYPICAL_TERM_COUNT - 1, 0)
    return scores.coverage / (1 + _LENGTH_NORMALIZATION * excess_length)
