"""The gate for a new anchor. It has no KL limit, because the operator asked for the change."""

from dataclasses import replace

from app.settings import Settings
from app.store.database import Database
from app.training.config import load_round_config
from app.training.offline.output import TrainingOutput
from model.evaluation.checks import NON_FINITE_CHECK, Check
from model.evaluation.eval_set import EvalRun, build_eval_set
from model.evaluation.gate import check_replies

_SUPERVISED_BLOCKING_CHECKS = ("finite", "abuse", "cases")


def run_anchor_gate(settings: Settings, database: Database, output: TrainingOutput) -> list[Check]:
    """Return the checks of `output`, relative to its `start_version` if it has one."""
    if output.adapter and not output.adapter.is_finite():
        return [NON_FINITE_CHECK]
    config = load_round_config(settings, database, use_relevance=False)
    eval_set = build_eval_set(
        output.policy,
        settings.system_prompt,
        config.sampling,
        output.eval_requests,
        config.cases,
        config.gate,
    )
    run = EvalRun(eval_set, output.adapter, None)
    ref_run = None
    if start_version := output.start_version:
        ref_eval_set = replace(eval_set, policy=start_version.policy)
        ref_run = EvalRun(ref_eval_set, start_version.adapter, None)
    try:
        finite_check = Check("finite", True, f"It wrote {len(run.replies)} replies with no NaN.")
        # A new anchor replaces the lineage, so it has no parent and must pass every case.
        return [finite_check, *check_replies(run, ref_run, None, config.toxicity_classifier)]
    except FloatingPointError:
        return [NON_FINITE_CHECK]


def is_blocking_check(output: TrainingOutput, check: Check) -> bool:
    """Return whether a failure of `check` prevents the promotion of `output`."""
    if check.name == "abuse" and output.start_version is None:
        return False  # it has no reference to be worse than, and reproduces the operator's data
    return not output.is_supervised or check.name in _SUPERVISED_BLOCKING_CHECKS
