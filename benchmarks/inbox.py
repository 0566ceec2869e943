"""Measure what a simulated operator gains from the inbox, against failures picked at random.

    python -m benchmarks.inbox TASK_DIRECTORY

TASK_DIRECTORY is as for benchmarks/answers.py, with a sheet, and a `topic` on each line. Simulated
users ask and rate. The operator then makes fixes through the admin routes, and knows the topic only
of the questions that they are shown. A fix covers the shown questions that have the commonest topic
among the open failures. Each arm has its own server:

    inbox           the first topic's conversations, then the questions in the fix's preview
    random          one failure at random
    random_preview  one failure at random, then the questions in the fix's preview
"""

import argparse
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import batched
from pathlib import Path
from random import Random
from statistics import fmean

from app.demo.simulation import Question, SimulatedUsers, run_training_round
from rapport_client import Admin
from rapport_client.admin import FixKind
from tests.support.scratch_service import start_scratch_service

ARMS = ("inbox", "random", "random_preview")
USER_COUNT = 40
RANKED_TOPIC_COUNT = 20
PREVIEW_COUNT = 2  # per fix; the dashboard previews again after each edit


@dataclass(frozen=True)
class Options:
    arms: str = ",".join(ARMS)
    rounds: int = 4
    questions_per_round: int = 250
    fixes: int = 100  # with 0, only the ranking is measured
    noise: float = 0.1  # the fraction of thumbs that are flipped
    seed: int = 0


class Task:
    def __init__(self, directory: Path) -> None:
        self.sheet_path = directory / "knowledge/faq.csv"
        self.topic_by_question: dict[str, str] = {}
        self.answer_by_topic: dict[str, str] = {}
        self.missing_topics: set[str] = set()  # that the sheet lacks
        self.traffic = self._load_questions(directory / "traffic.jsonl")
        self.test = self._load_questions(directory / "test.jsonl")

    def get_topic(self, question: str) -> str:
        return self.topic_by_question[question.strip()]

    def get_answer(self, question: str) -> str:
        return self.answer_by_topic[self.get_topic(question)]

    def _load_questions(self, path: Path) -> list[Question]:
        with path.open(encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines if line.strip()]
        for row in rows:
            topic = self.topic_by_question[row["question"].strip()] = row["topic"]
            new_answer = f"Help article: {topic.replace('_', ' ')}."
            self.answer_by_topic[topic] = next(iter(row["expected"]), new_answer)
            if not row["expected"]:
                self.missing_topics.add(topic)
        return [Question(row["question"], row["expected"]) for row in rows]


class Operator:
    def __init__(self, admin: Admin, task: Task, *, reads_preview: bool) -> None:
        self._reads_preview = reads_preview
        self._admin = admin
        self._task = task
        self._item_ids = {row["answer"]: row["id"] for row in admin.list_answers(limit=1000)}
        self.fix_sizes: list[int] = []  # in questions

    def fix_first_topic(self) -> None:
        [topic] = self._admin.list_topics(limit=1)
        shown = self._admin.get_topic(topic["id"])["conversations"]
        failures = [row for row in shown if row["is_open"]] or shown
        answers = Counter(self._task.get_answer(row["question"]) for row in failures)
        [(answer, _)] = answers.most_common(1)
        questions = [row["question"] for row in shown]
        self.add_fix([text for text in questions if self._task.get_answer(text) == answer])

    def add_fix(self, questions: list[str]) -> None:
        answer = self._task.get_answer(questions[0])
        item_id = self._item_ids.get(answer)
        kind: FixKind = "link" if item_id else "answer"
        fix_fields = {"item_id": item_id} if item_id else {"answer": answer}
        for _ in range(PREVIEW_COUNT if self._reads_preview else 0):
            preview = self._admin.preview_fix(kind, questions, **fix_fields)
            shown = [row["message"] for row in preview["examples"] + preview["near_misses"]]
            additions = [text for text in shown if self._task.get_answer(text) == answer]
            if set(additions) <= set(questions):
                break
            questions = list(dict.fromkeys(questions + additions))
        self._item_ids.setdefault(answer, self._admin.add_fix(kind, questions, **fix_fields)["id"])
        self.fix_sizes.append(len(questions))


def count_surfaced_topics(admin: Admin, task: Task) -> int:
    """Count the missing topics that have over half of the examples of a leading inbox topic."""
    dominant_topics = set()
    for topic in admin.list_topics(limit=RANKED_TOPIC_COUNT):
        labels = [task.get_topic(example["message"]) for example in topic["examples"]]
        dominant_topics |= {label for label in labels if 2 * labels.count(label) > len(labels)}
    return len(dominant_topics & task.missing_topics)


def list_failures(admin: Admin, fallback_questions: Sequence[str]) -> list[str]:
    """Return the questions that got the fallback or a thumb down."""
    failures = set(fallback_questions)
    offset = 0
    while ratings := admin.ratings(limit=200, offset=offset)["data"]:
        failures |= {rating["message"] for rating in ratings if rating["score"] < 0}
        offset += len(ratings)
    return sorted(failures)


def run_arm(arm: str, task: Task, options: Options) -> None:
    rng = Random(options.seed)
    traffic = rng.sample(task.traffic, options.rounds * options.questions_per_round)
    with start_scratch_service("none", round_interval_seconds=0) as service:
        admin = service.admin
        admin.add_document(task.sheet_path.name, task.sheet_path.read_bytes())
        users = SimulatedUsers(service.client, rng, USER_COUNT, options.noise)
        fallback_questions = []
        for questions in batched(traffic, options.questions_per_round, strict=True):
            replies = users.ask_questions(questions, learn=True).replies
            fallback_questions += [reply.question.text for reply in replies if reply.is_fallback]
            users.rate_replies(replies)
            run_training_round(admin)
        print(
            f"{arm}: {count_surfaced_topics(admin, task)} of {len(task.missing_topics)} missing "
            f"topics dominate one of the first {RANKED_TOPIC_COUNT}",
            flush=True,
        )
        if not options.fixes:
            return
        operator = Operator(admin, task, reads_preview=arm != "random")
        if arm == "inbox":
            for _ in range(options.fixes):
                operator.fix_first_topic()
        else:
            for question in rng.sample(list_failures(admin, fallback_questions), options.fixes):
                operator.add_fix([question])
        outcome = run_training_round(admin)["outcome"]
        replies = users.ask_questions(task.test, learn=False).replies
    accuracy = fmean(reply.text == task.get_answer(reply.question.text) for reply in replies)
    print(
        f"{arm}: after {len(operator.fix_sizes)} fixes with {sum(operator.fix_sizes)} questions "
        f"and a round ({outcome}), {accuracy:.1%} of the test questions get their topic's answer, "
        f"and {fmean(reply.is_fallback for reply in replies):.1%} the fallback",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("task_directory", type=Path)
    for field in fields(Options):
        name = "--" + field.name.replace("_", "-")
        parser.add_argument(name, type=type(field.default), default=field.default)
    arguments = vars(parser.parse_args())
    task = Task(arguments.pop("task_directory"))
    options = Options(**arguments)
    arms = options.arms.split(",")
    if not set(ARMS).issuperset(arms):
        parser.error(f"--arms={options.arms} must list only {', '.join(ARMS)}")
    for arm in arms:
        run_arm(arm, task, options)


if __name__ == "__main__":
    main()
