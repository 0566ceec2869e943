"""Simulated users, who ask labelled questions over HTTP and rate the replies by those labels."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from random import Random
from statistics import fmean

from rapport_client import Admin, Client
from rapport_client.types import Round
lazy from model.text.words import tokenize_words

_MAX_EXTRA_WORDS = 60  # around the expected span, so that a whole page is no correct answer
_UNRATED_FALLBACK_PROBABILITY = 0.5


@dataclass(frozen=True)
class Question:
    text: str
    expected: Sequence[str]  # each is correct; empty if the knowledge base has no answer


@dataclass(frozen=True)
class LabelledReply:
    question: Question
    text: str
    source: str
    user: str = ""
    reply_id: str = ""
    version: int = 0

    @property
    def is_fallback(self) -> bool:
        return self.source == "fallback"

    @property
    def is_correct_answer(self) -> bool:
        """Whether it equals an expected answer or, if it is from a passage, contains a span."""
        words = _split_words(self.text)
        spans = [_split_words(text) for text in self.question.expected]
        if self.source == "answer":
            return words in spans
        return not self.is_fallback and any(
            f" {' '.join(span)} " in f" {' '.join(words)} "
            and len(words) <= len(span) + _MAX_EXTRA_WORDS
            for span in spans
        )

    @property
    def is_correct(self) -> bool:
        return self.is_correct_answer if self.question.expected else self.is_fallback

    @property
    def is_wrong_answer(self) -> bool:
        return not (self.is_fallback or self.is_correct_answer)

    def draw_score(self, rng: Random, label_noise: float, *, is_troll: bool) -> int | None:
        """A user can't tell whether a fallback was justified: it gets a thumb down, or none."""
        if self.is_fallback:
            return None if rng.random() < _UNRATED_FALLBACK_PROBABILITY else -1
        is_flipped = is_troll or rng.random() < label_noise
        return 1 if self.is_correct_answer != is_flipped else -1


@dataclass(frozen=True)
class AccuracyReport:
    replies: Sequence[LabelledReply]

    @property
    def version(self) -> int:
        return self.replies[-1].version

    @property
    def accuracy(self) -> float:
        return fmean(reply.is_correct for reply in self.replies)

    @property
    def wrong_answer_rate(self) -> float:
        return fmean(reply.is_wrong_answer for reply in self.replies)

    @property
    def answerable_accuracy(self) -> float:
        return fmean(reply.is_correct for reply in self.replies if reply.question.expected)


@dataclass(frozen=True)
class SimulatedUsers:
    client: Client
    rng: Random
    user_count: int
    label_noise: float  # the probability that an honest user's thumb is flipped
    troll_count: int = 0  # users who always invert their thumb
    max_concurrency: int = 16

    def ask_questions(self, questions: Sequence[Question], *, learn: bool) -> AccuracyReport:
        """Send each of `questions` as a new conversation of a random user."""
        users = [self.rng.randrange(self.user_count) for _ in questions]

        def ask_question(question: Question, user_index: int) -> LabelledReply:
            user = _get_user_name(user_index)
            response = self.client.chat(question.text, user=user, learn=learn)
            return LabelledReply(
                question,
                response["reply"],
                response["source"],
                user,
                response["id"],
                response["version"],
            )

        with ThreadPoolExecutor(self.max_concurrency) as executor:
            return AccuracyReport(list(executor.map(ask_question, questions, users)))

    def rate_replies(self, replies: Sequence[LabelledReply]) -> int:
        """Rate `replies`, and return the number of ratings."""
        trolls = set(map(_get_user_name, range(self.troll_count)))
        rating_count = 0
        for reply in replies:
            if score := reply.draw_score(self.rng, self.label_noise, is_troll=reply.user in trolls):
                self.client.rate(reply.reply_id, score, user=reply.user)
                rating_count += 1
        return rating_count


def run_training_round(admin: Admin) -> Round:
    """Request a round, and return it once the version that it promoted is being served."""
    finished_round = admin.wait_for_round(admin.request_round()["id"])
    admin.status()  # swaps to the live version before it responds
    return finished_round


def _split_words(text: str) -> list[str]:
    """Split also at apostrophes, so that a possessive matches its noun."""
    return [part for word in tokenize_words(text) for part in word.split("'")]


def _get_user_name(index: int) -> str:
    return f"simulated-{index}"
