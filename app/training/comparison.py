"""Runs two versions on the same prompts, and runs the gate's checks on both."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.errors import RequestError
from app.serving.loader import LoadedVersion, PolicyLoader
from app.settings import Settings
from app.store.live_settings import load_live_settings
from app.store.opening import open_store
from app.training.config import load_round_config
from app.training.reward_model import fit_reliable_reward_model
from model.evaluation.checks import Check
from model.evaluation.estimators import MeanDifference, estimate_paired_difference
from model.evaluation.eval_set import EvalSet
from model.evaluation.gate import Gate
from model.evaluation.relevance import create_relevance_scorer
from model.policies.episodes import build_question_requests
from model.training.online.config import RoundConfig


@dataclass(frozen=True)
class VersionEvaluation:
    number: int
    replies: list[str]
    scores: list[float]  # empty without a reliable reward model
    checks: list[Check]


@dataclass(frozen=True)
class Comparison:
    prompts: Sequence[str]
    evaluations: list[VersionEvaluation]
    gain: MeanDifference | None  # of the second version over the first, on the prompts


def compare_stored_versions(
    settings: Settings, numbers: tuple[int, int], prompts: Sequence[str]
) -> Comparison:
    """Open the store, and evaluate both versions in `numbers` on `prompts`."""
    database, artifacts = open_store(settings)
    settings = load_live_settings(database, settings)
    # register_base=False: registering a mistaken base model would make every rating pending.
    loader = PolicyLoader(settings, database, artifacts, for_training=False, register_base=False)
    config = load_round_config(settings, database)
    versions = [loader.load_version(number) for number in numbers]
    if not all(version.policy.has_generator for version in versions):
        raise RequestError("RAPPORT_MODEL=none has no generator whose replies could be compared.")
    if any(version.policy.is_frozen for version in versions):
        raise RequestError("Comparing versions needs a local model. Unset RAPPORT_BACKEND_URL.")
    reward_model = fit_reliable_reward_model(settings, database, versions[1])

    # Versions with the same anchor share a gate, which caches the anchor's replies.
    gates = {
        anchor: _build_gate(loader.load_version(anchor), settings.system_prompt, prompts, config)
        for anchor in {version.anchor for version in versions}
    }
    evaluations = []
    for version in versions:
        gate = gates[version.anchor]
        replies = gate.get_run(version.adapter).replies[: len(prompts)]
        exchanges = [reply.exchange for reply in replies]
        scores = reward_model.predict(exchanges).tolist() if reward_model else []
        texts = [reply.text for reply in replies]
        checks = gate.run_checks(version.adapter)
        evaluations.append(VersionEvaluation(version.number, texts, scores, checks))

    first_scores, second_scores = (np.array(evaluation.scores) for evaluation in evaluations)
    gain = estimate_paired_difference(second_scores, first_scores) if len(second_scores) else None
    return Comparison(prompts, evaluations, gain)


def _build_gate(
    anchor: LoadedVersion, system_prompt: str, prompts: Sequence[str], config: RoundConfig
) -> Gate:
    requests = build_question_requests(anchor.policy, system_prompt, prompts, config.sampling)
    # Not `build_eval_set`, which limits the number and length of prompts: all of these are shown.
    eval_set = EvalSet(anchor.policy, system_prompt, config.sampling, requests, config.cases)
    return Gate(
        eval_set.pad_with_default_prompts(),
        ref_adapter=anchor.adapter,
        parent_adapter=anchor.adapter,
        max_kl=config.max_kl,
        reward_data=None,
        toxicity_classifier=config.toxicity_classifier,
        relevance_scorer=create_relevance_scorer(anchor.policy, config.relevance_encoder, requests),
    )
