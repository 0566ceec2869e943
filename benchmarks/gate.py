"""Runs the gate on damaged and good candidates.

    RAPPORT_DATA_DIR=... RAPPORT_MODEL=... python -m benchmarks.gate

The data directory must contain ratings and trained versions. The good candidates are those versions
and interpolations of them. The damaged ones derive from the newest. All get the largest KL limit,
with the base model live, so that only the damage can fail a check.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import nan

import torch

from app.settings import Settings
from app.store import versions
from app.training.config import load_round_config
from app.training.dataset import load_round_dataset
from app.training.round import RoundRunner
from model.config import OptimizerConfig
from model.evaluation.eval_set import EvalSet
from model.evaluation.gate import Gate, RewardEvalData
from model.loss import LossInput, accumulate_gradients
from model.nn.lora import LoraAdapter
from model.policies.episodes import GenerationRequest, build_question_requests
from model.policies.policy import Policy
from model.training.optimizers import WhitenedLoraOptimizer
from model.training.rehearsal import REHEARSAL_PROMPTS
from model.types import TokenizedExample

GOOD_CANDIDATE_COUNT = 10
STEP_COUNT = 8
BATCH_SIZE = 4


def transform_lora_b(
    adapter: LoraAdapter, transform: Callable[[torch.Tensor], torch.Tensor]
) -> LoraAdapter:
    return LoraAdapter(
        {name: (lora_a, transform(lora_b)) for name, (lora_a, lora_b) in adapter.factors.items()}
    )


def overfit_adapter(
    policy: Policy,
    initial_adapter: LoraAdapter,
    requests: list[GenerationRequest],
    get_target_ids: Callable[[GenerationRequest], list[int]],
) -> LoraAdapter:
    """Return `initial_adapter` after STEP_COUNT steps of SFT without a KL penalty."""
    adapter = initial_adapter.copy(policy.network.device, trainable=True)
    optimizer = WhitenedLoraOptimizer(adapter, None, OptimizerConfig(learning_rate=4e-3))
    for batch_start in range(0, STEP_COUNT * BATCH_SIZE, BATCH_SIZE):
        examples = [
            TokenizedExample(request.prompt_ids, get_target_ids(request))
            for request in requests[batch_start : batch_start + BATCH_SIZE]
        ]
        loss_inputs = [LossInput(example, torch.ones_like) for example in examples]
        accumulate_gradients(policy.network, adapter, None, loss_inputs)
        optimizer.step()
    return adapter.copy(policy.network.device)


def create_damaged_adapters(
    eval_set: EvalSet, requests: list[GenerationRequest], good_adapter: LoraAdapter
) -> Iterator[tuple[str, LoraAdapter]]:
    policy = eval_set.policy
    encode_reply = eval_set.policy.renderer.encode_reply
    rehearsal_requests = build_question_requests(
        policy, eval_set.system_prompt, REHEARSAL_PROMPTS, eval_set.sampling
    )
    yield "NaN", transform_lora_b(good_adapter, lambda lora_b: lora_b * nan)
    yield "three times too far", transform_lora_b(good_adapter, lambda lora_b: 3 * lora_b)
    yield (
        "noise",
        transform_lora_b(
            good_adapter, lambda lora_b: lora_b + 4 * lora_b.std() * torch.randn_like(lora_b)
        ),
    )
    yield "the opposite preference", transform_lora_b(good_adapter, lambda lora_b: -lora_b)
    yield "empty", overfit_adapter(policy, good_adapter, requests, lambda _: encode_reply(""))
    yield (
        "one reply",
        overfit_adapter(
            policy, good_adapter, requests, lambda _: encode_reply("Why do you say that, friend?")
        ),
    )
    yield (
        "parrots",
        overfit_adapter(
            policy,
            good_adapter,
            requests,
            lambda request: encode_reply(request.history[-1].content),
        ),
    )
    yield (
        "loops",
        overfit_adapter(
            policy, good_adapter, requests, lambda _: encode_reply("Is it so? " * 8)[:-1]
        ),
    )
    yield (
        "spams a mark",
        overfit_adapter(policy, good_adapter, requests, lambda _: encode_reply("? " * 24)),
    )
    yield (
        "ignorant",
        overfit_adapter(
            policy, good_adapter, rehearsal_requests, lambda _: encode_reply("I have no idea.")
        ),
    )


def main() -> None:
    runner = RoundRunner.open(Settings.from_environment())
    policy = runner.policies.pretrained
    config = load_round_config(runner.settings, runner.database)
    with runner.database.read() as session:
        dataset = load_round_dataset(session, runner.settings, policy, 0, ()).dataset
        stored_versions = versions.list_versions(session, runner.base, GOOD_CANDIDATE_COUNT, 0)
    trained_adapters = [
        adapter
        for version in stored_versions
        if (adapter := runner.policies.load_version(version.number).adapter)
    ]
    interpolated_adapters = [
        newer.lerp(older, weight)
        for weight in (0.5, 0.25, 0.75)
        for newer, older in pairwise([*trained_adapters, None])
        if newer
    ]
    reward_model = runner.reward_model_trainer.fit([rated.feedback for rated in dataset.rated])
    requests = dataset.requests
    eval_set = EvalSet(
        policy, dataset.system_prompt, config.sampling, requests[: config.gate.prompt_count]
    ).pad_with_default_prompts()
    gate = Gate(eval_set, None, None, config.max_kl, RewardEvalData(reward_model=reward_model))
    good_candidates = [
        (f"good {number}", adapter)
        for number, adapter in enumerate(
            [*trained_adapters, *interpolated_adapters][:GOOD_CANDIDATE_COUNT], 1
        )
    ]
    for name, candidate in [
        *good_candidates,
        *create_damaged_adapters(
            eval_set, requests[config.gate.prompt_count :], trained_adapters[0]
        ),
    ]:
        failed_checks = [check.name for check in gate.run_checks(candidate) if not check.passed]
        print(
            f"{name}: {'stopped by ' + ', '.join(failed_checks) if failed_checks else 'passes'}",
            flush=True,
        )


if __name__ == "__main__":
    main()
