"""The retrieval job: indexes the operator's replies, and keeps the live bot's options."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.store.artifacts import CorruptArtifactError
from app.training.offline.job import OfflineJob
from app.training.offline.output import TrainingOutput
from model.policies.retrieval.building import build_retrieval_policy, iter_exchanges
from model.policies.retrieval.options import RetrievalOptions
from model.policies.retrieval.policy import OPTIONS_FILE, RetrievalPolicy
from model.types import Dialogue


@dataclass(frozen=True)
class RetrievalResult:
    output: TrainingOutput
    policy: RetrievalPolicy
    previous_policy: RetrievalPolicy | None
    # Those with several answers, which in a sheet usually means an outdated row.
    ambiguous_questions: list[str]


def build_retrieval_bot(
    job: OfflineJob, dialogues: Sequence[Dialogue], overrides: Mapping[str, Any], *, fresh: bool
) -> RetrievalResult:
    """Index `dialogues`, with the fields of `RetrievalOptions` in `overrides`.

    Unless `fresh`, a live retrieval bot supplies the other options, and keeps its adapter.
    """
    live_version = None if fresh else job.registry.get_live_version()
    anchor = live_version.anchor if live_version else 0
    previous_policy = _load_retrieval_policy(job, anchor)
    options = previous_policy.options if previous_policy else RetrievalOptions()
    if overrides.get("representation", options.representation) != options.representation:
        options = replace(options, closeness=None)  # each representation has its own cosine scale
    options = replace(options, **overrides)
    with job.reporter.track_progress() as on_progress:
        policy = build_retrieval_policy(dialogues, options, on_progress, previous_policy)
    output = TrainingOutput(
        "retrieval",
        policy,
        adapter=None,
        measures={"replies": len(policy.replies) - 1},  # without the fallback
        replaced_anchor=anchor if previous_policy else None,
    )
    questions = [] if policy.options.conversational else _find_ambiguous_questions(dialogues)
    return RetrievalResult(output, policy, previous_policy, questions)


def _load_retrieval_policy(job: OfflineJob, number: int) -> RetrievalPolicy | None:
    """Return the policy of anchor `number`, or None unless it is a loadable retrieval bot."""
    loader = job.registry.loader
    anchor = loader.find_version(number) if number else None
    if anchor is None or OPTIONS_FILE not in anchor.checksums or anchor.state == "retired":
        return None
    try:
        policy = loader.load_custom_policy(number)
    except CorruptArtifactError as error:
        job.reporter.report_message(f"{error}, so its options and what it learned are not kept.")
        return None
    return policy if isinstance(policy, RetrievalPolicy) else None


def _find_ambiguous_questions(dialogues: Sequence[Dialogue]) -> list[str]:
    distinct_exchanges = set(iter_exchanges(dialogues, 1))
    answer_counts = Counter(question for (question,), _ in distinct_exchanges)
    return sorted(question for question, count in answer_counts.items() if count > 1)
