"""Compares a grounded reply with its passage, and splits a rating between the two policies.

The latent variable is the sentence of the passage that holds the answer. A cross-encoder gives its
prior, once per question. Replies are then compared by their terms, which is cheap enough for every
prefix of every rollout.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from string import ascii_letters, digits

import numpy as np
from scipy.special import softmax

from model.policies.selector.excerpts import count_words, split_sentences
from model.policies.selector.reranker import TextScorer
from model.policies.selector.terms import extract_word_terms
from model.policies.transformer.rag_prompt import get_passage
from model.text.facts import FactChecker
from model.types import Exchange, Floats

_CACHE_SIZE = 4096  # questions, and exchanges
_LABEL_NOISE = 0.1
_MIN_SELECTOR_SHARE = 0.25  # a generator that ignores a passage may do so because it is wrong
# A sentence with this fraction of the best sentence's probability belongs to the answer.
_MIN_RELATIVE_PROBABILITY = 0.25
# The reward factor falls from 1 to `_MIN_FACTOR` over each range.
_INVENTED_TERM_RANGE = (3, 9)  # a courtesy such as "Enjoy the ride!" stays under it
_PASTING_RANGE = (0.3, 1.0)
_MIN_FACTOR = 0.25  # above 0, so that ratings still rank such replies
_MAX_PARAPHRASE_NOVELTY = 2 / 3  # the fraction of a sentence's terms that may be new
# Coverage falls to `_MIN_FACTOR` as a reply grows to twice the length of the passage.
_LENGTH_RATIO_RANGE = (1.0, 2.0)
_MIN_PASSAGE_WORDS = 30  # for that ratio
# A list, a table or a code block is an answer only as a whole.
_BLOCK_PATTERN = re.compile(r"^(?: *(?:[-*+] |\d+[.)] |\||```|~~~)| {4})", re.MULTILINE)


@dataclass(frozen=True)
class GroundingScores:
    """How a reply uses its passage."""

    coverage: float  # the probability that a user finds the answer in it, if the passage has one
    invented_term_count: int  # new terms, in sentences that are too novel for a paraphrase
    pasting: float  # the fraction of the irrelevant sentences that it repeats, besides the answer
    has_unsupported_facts: bool  # serving would replace it with the excerpt

    @property
    def reward_factor(self) -> float:
        """1 for a faithful reply, and less for one that invents or that pastes the passage."""
        return 0.0 if self.has_unsupported_facts else self.served_reward_factor

    @property
    def served_reward_factor(self) -> float:
        """The factor of a reply that passed serving's fact check, which also reads the title."""
        faithfulness = _ramp_down(self.invented_term_count, _INVENTED_TERM_RANGE)
        return faithfulness * _ramp_down(self.pasting, _PASTING_RANGE)

    def compute_passage_posterior(self, score: float, passage_confidence: float) -> float:
        """Return the probability that the passage was right, after the reply was rated `score`.

        `passage_confidence` is the selector's estimate of it before the rating.
        """
        agreement = score * (1 - 2 * _LABEL_NOISE)
        right = passage_confidence * (1 + agreement * (2 * self.coverage - 1))
        wrong = (1 - passage_confidence) * (1 - agreement)
        return right / (right + wrong)


@dataclass(frozen=True)
class AnswerPrior:
    """The sentences of a passage, with the probability that each answers `question`."""

    question: str
    sentences: list[str]  # they join to the passage
    probs: Floats  # [sentences], given that the passage is right

    @property
    def answer(self) -> str:
        """The shortest run of sentences that has all the likely ones."""
        return "".join(self.sentences[self._answer_range]).strip()

    def score_reply(self, reply: str) -> GroundingScores:
        reply_terms = extract_word_terms(reply)
        recalls = [_compute_recall(terms, reply_terms) for terms in self._sentence_terms]
        answer_recall = float(self.probs @ recalls)
        passage_length = max(sum(map(count_words, self.sentences)), _MIN_PASSAGE_WORDS)
        length_factor = _ramp_down(count_words(reply) / passage_length, _LENGTH_RATIO_RANGE)
        return GroundingScores(
            coverage=answer_recall * length_factor,
            invented_term_count=sum(map(self._count_invented_terms, split_sentences(reply))),
            # Another sentence alone is no paste: the prior may be mistaken, and the ratings decide.
            pasting=min(answer_recall, _compute_recall(self._irrelevant_terms, reply_terms)),
            has_unsupported_facts=bool(self._fact_checker.find_unsupported_facts(reply)),
        )

    def compute_selector_share(self, reply: str) -> float:
        """Return the weight of a thumb down on `reply` as evidence against the passage.

        It is 1 if `reply` states one of the likeliest sentences, and so used the passage well.
        """
        relative_coverage = self.score_reply(reply).coverage / self.probs.max()
        return float(np.clip(relative_coverage, _MIN_SELECTOR_SHARE, 1))

    def _count_invented_terms(self, sentence: str) -> int:
        terms = extract_word_terms(sentence)
        count = len(terms.difference(self._question_terms, *self._sentence_terms))
        return count if count > _MAX_PARAPHRASE_NOVELTY * len(terms) else 0

    @cached_property
    def _answer_range(self) -> slice:
        indices = np.flatnonzero(self.probs >= _MIN_RELATIVE_PROBABILITY * self.probs.max())
        return slice(indices[0], indices[-1] + 1)

    @cached_property
    def _question_terms(self) -> set[str]:
        return extract_word_terms(self.question)

    @cached_property
    def _sentence_terms(self) -> list[set[str]]:
        """Without the question's terms: a reply that restates the question covers nothing."""
        return [extract_word_terms(text) - self._question_terms for text in self.sentences]

    @cached_property
    def _irrelevant_terms(self) -> set[str]:
        answer_terms = self._sentence_terms[self._answer_range]
        return set[str]().union(*self._sentence_terms).difference(*answer_terms)

    @cached_property
    def _fact_checker(self) -> FactChecker:
        return FactChecker("".join(self.sentences))


class AnswerLocator:
    """Builds answer priors, behind a cache. Without a reranker, it counts shared terms."""

    def __init__(self, get_reranker: Callable[[], TextScorer | None] = lambda: None) -> None:
        """`get_reranker` is called only for a grounded exchange, since it may load a model."""
        self._get_reranker = get_reranker
        self.locate_answer = lru_cache(_CACHE_SIZE)(self._locate_answer)
        self.score_exchange = lru_cache(_CACHE_SIZE)(self._score_exchange)

    def find_prior(self, exchange: Exchange) -> AnswerPrior | None:
        """Return the prior for the passage in the history of `exchange`, if there is one."""
        passage = get_passage(exchange.history).strip()
        return self.locate_answer(exchange.prompt, passage) if passage else None

    def _score_exchange(self, exchange: Exchange) -> GroundingScores | None:
        prior = self.find_prior(exchange)
        if prior is None:
            return None
        if exchange.finished:
            return prior.score_reply(exchange.reply)
        # The last word may be cut, and "19" of "1973" would be an unsupported fact.
        return prior.score_reply(exchange.reply.rstrip(digits + ascii_letters + ",.:"))

    def _locate_answer(self, question: str, passage: str) -> AnswerPrior:
        sentences = [] if _BLOCK_PATTERN.search(passage) else split_sentences(passage)
        if len(sentences) <= 1:
            return AnswerPrior(question, [passage], np.ones(1))
        question_terms = extract_word_terms(question)
        shared_counts = [len(question_terms & extract_word_terms(text)) for text in sentences]
        logits = np.array(shared_counts, dtype=float)
        if reranker := self._get_reranker():
            logits = (logits + reranker.score_texts(question, sentences)) / 2
        return AnswerPrior(question, sentences, softmax(logits))


def _compute_recall(terms: set[str], reply_terms: set[str]) -> float:
    return len(terms & reply_terms) / max(len(terms), 1)


def _ramp_down(value: float, value_range: tuple[float, float]) -> float:
    return float(np.interp(value, value_range, (1, _MIN_FACTOR)))
