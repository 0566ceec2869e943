"""The regression cases that an admin's fixes add to the selector's gate."""

from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from sqlalchemy.orm import Session

from app.analytics.topics.replay import Replayer
from app.store import fixes
from model.evaluation.checks import Check
from model.policies.selector.index import SearchIndex
from model.policies.selector.weights import SelectorWeights

_MAX_CASE_COUNT = 200  # each costs one selection per round
_MAX_REGRESSION_FRACTION = 0.05  # rounded down, so fewer than 20 cases allow none
# A fix's exact question bypasses the selector's weights, so its case is a paraphrase.
_PARAPHRASE_SUFFIX = " Thanks."


class FixCase(NamedTuple):
    fix_id: str
    target_id: str | None
    question: str


def load_fix_cases(session: Session) -> list[FixCase]:
    """Return each fix's first question, newest fix first, then each one's second, and so on."""
    cases_by_fix = [
        [FixCase(item.id, item.target_id, question) for question in item.questions]
        for _, item in fixes.list_fixes(session, _MAX_CASE_COUNT)
    ]
    cases = filter(None, chain.from_iterable(zip_longest(*cases_by_fix)))
    return list(islice(cases, _MAX_CASE_COUNT))


def check_fix_cases(
    cases: Sequence[FixCase],
    index: SearchIndex,
    candidate: SelectorWeights,
    parent: SelectorWeights,
) -> Check:
    """Fail if `candidate` misses too many of the `cases` that `parent` gets right."""

    def is_caught(case: FixCase, weights: SelectorWeights) -> bool:
        choice = Replayer(index, weights).select_reply(case.question + _PARAPHRASE_SUFFIX).choice
        return choice is not None and choice.item_id in (case.fix_id, case.target_id)

    lost = [case for case in cases if not is_caught(case, candidate) and is_caught(case, parent)]
    detail = f"It loses {len(lost)} of the {len(cases)} regression cases from fixes."
    if lost:  # a question is not quoted, since this text outlives an erasure
        detail += f" The first is of fix {lost[0].fix_id}."
    return Check("fixes", len(lost) <= int(_MAX_REGRESSION_FRACTION * len(cases)), detail)
