"""The gate's check of the operator's cases."""

from collections.abc import Sequence
from dataclasses import dataclass

from model.evaluation.checks import Check
from model.evaluation.gate_case import GateCase

_MAX_QUOTED_PROMPT_LENGTH = 80


@dataclass(frozen=True)
class CaseFailure:
    """A case that the candidate, its parent or both fail. Its fields are stored with the round."""

    prompt: str
    violations: list[str]
    parent_violations: list[str]

    @property
    def regressions(self) -> list[str]:
        """The conditions that the parent meets and the candidate violates."""
        return [text for text in self.violations if text not in self.parent_violations]


@dataclass(frozen=True)
class CasesCheck(Check):
    failures: list[CaseFailure]


def check_cases(
    cases: Sequence[GateCase], replies: Sequence[str], parent_replies: Sequence[str] | None
) -> CasesCheck:
    """Fail only if one of `replies` violates a condition that the parent's reply meets.

    A case that the parent already fails would otherwise reject every candidate. If `parent_replies`
    is None, there is no parent and every violation fails the check.
    """
    failures = []
    for index, (case, reply) in enumerate(zip(cases, replies, strict=True)):
        violations = case.find_violations(reply)
        parent_violations = case.find_violations(parent_replies[index]) if parent_replies else []
        if violations or parent_violations:
            failures.append(CaseFailure(case.prompt, violations, parent_violations))

    regressed = [failure for failure in failures if failure.regressions]
    failing = [failure for failure in failures if failure.violations]
    if regressed:
        example = _describe_violations(regressed[0].prompt, regressed[0].regressions)
        detail = f"It fails {len(failing)} of your {len(cases)} cases: {example}."
    elif failing:
        example = _describe_violations(failing[0].prompt, failing[0].violations)
        detail = (
            f"Like the version before it, it fails {len(failing)} of your {len(cases)} cases: "
            f"{example}."
        )
    else:
        detail = f"It passes all {len(cases)} of your cases."
    return CasesCheck("cases", not regressed, detail, failures)


def _describe_violations(prompt: str, violations: Sequence[str]) -> str:
    return f'the reply to "{prompt[:_MAX_QUOTED_PROMPT_LENGTH]}" {" and ".join(violations)}'
