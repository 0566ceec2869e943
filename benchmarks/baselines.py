"""How much each baseline of the online policy gradient lowers the gradient's variance.

    python -m benchmarks.baselines PROMPTS.txt --seed 0

PROMPTS has one opening message a line. Rewards are simulated thumbs, 1 or -1 with label noise, for
each preference in `benchmarks.preferences`. A line of JSON gives one baseline's variance on one
shape of batch, relative to no baseline: the mean, minimum and maximum over the preferences.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import typer

from benchmarks.preferences import PREFERENCES, Preference
from benchmarks.simulated_users import LABEL_NOISE
from model.config import DEFAULT_TRAINING_CONFIG
from model.loss import LossInput
from model.policies.episodes import Episode, build_question_requests, generate_episodes
from model.policies.policy import Policy
from model.policies.transformer.loading import load_policy
from model.training.baselines import BASELINES
from model.types import Floats, SamplingParams

_SYSTEM_PROMPT = "You are a friendly assistant."
_TEMPERATURE = 0.7
_NOISE_DRAW_COUNT = 10
_REPLY_COUNT = 80
# Maps replies per prompt to batch sizes. A round repeats prompts only if it has few of them.
_BATCH_SIZES = {1: (16, _REPLY_COUNT), 4: (_REPLY_COUNT,)}


def main(
    prompts: Path,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    max_tokens: int = 32,
    seed: int = 0,
) -> None:
    rng = np.random.default_rng(seed)
    policy = load_policy(model, context_length=512, for_training=True)
    lines = prompts.read_text(encoding="utf-8").splitlines()
    sampling = SamplingParams(max_tokens, _TEMPERATURE)
    for group_size, batch_sizes in _BATCH_SIZES.items():
        questions = rng.choice(lines, _REPLY_COUNT // group_size, replace=False).repeat(group_size)
        requests = build_question_requests(policy, _SYSTEM_PROMPT, questions.tolist(), sampling)
        episodes = generate_episodes(policy, requests, None, rng)
        gram = compute_gradient_gram(policy, episodes)
        for batch_size in batch_sizes:
            ratios = [
                compute_variance_ratios(episodes, gram, preference, batch_size, group_size, rng)
                for preference in PREFERENCES.values()
            ]
            header = {"seed": seed, "batch_size": batch_size, "replies_per_prompt": group_size}
            for name, row in zip(BASELINES, np.transpose(ratios), strict=True):
                summary = {"mean": row.mean(), "min": row.min(), "max": row.max()}
                print(json.dumps(header | {"baseline": name} | summary), flush=True)


def compute_gradient_gram(policy: Policy, episodes: Sequence[Episode]) -> Floats:
    """Return the inner products of the replies' log-prob gradients, for a new LoRA adapter."""
    adapter = policy.initialize_adapter(DEFAULT_TRAINING_CONFIG.lora_rank)
    adapter = adapter.copy(policy.device, trainable=True)
    # With LoRA's B at 0, the gradient of A is 0.
    parameters = [lora_b for _, lora_b in adapter.factors.values()]
    gradients = torch.empty(len(episodes), sum(parameter.numel() for parameter in parameters))
    for row, episode in zip(gradients, episodes, strict=True):
        loss_input = LossInput(episode.example, torch.ones_like, episode.temperature)
        policy.accumulate_gradients(adapter, None, [loss_input], use_kl=False)
        offset = 0
        for parameter in parameters:
            assert parameter.grad is not None
            row[offset : offset + parameter.numel()] = parameter.grad.flatten()
            offset += parameter.numel()
            parameter.grad = None
    return (gradients @ gradients.T).double().numpy()


def compute_variance_ratios(
    episodes: Sequence[Episode],
    gram: Floats,
    preference: Preference,
    batch_size: int,
    group_size: int,
    rng: np.random.Generator,
) -> Floats:
    """Return the variance with each of `BASELINES`, divided by the variance with none."""
    variances = np.zeros(1 + len(BASELINES))
    for start in range(0, len(episodes), batch_size):
        rows = slice(start, start + batch_size)
        is_liked = np.array([preference(episode.exchange) for episode in episodes[rows]])
        for _ in range(_NOISE_DRAW_COUNT):
            rewards = np.where(is_liked != (rng.random(batch_size) < LABEL_NOISE), 1.0, -1.0)
            variances += [
                compute_variance(advantages, gram[rows, rows], group_size)
                for advantages in (rewards, *_compute_advantages(episodes[rows], rewards))
            ]
    return variances[1:] / float(variances[0])


def compute_variance(advantages: Floats, gram: Floats, group_size: int) -> float:
    """Return the trace of the sample covariance of the prompts' sums of `advantage * gradient`.

    The unit is a prompt, because the advantages of replies to one prompt are correlated.
    """
    prompt_count = len(advantages) // group_size
    products = np.outer(advantages, advantages) * gram
    prompt_gram = products.reshape(prompt_count, group_size, prompt_count, group_size).sum((1, 3))
    return float((prompt_gram.trace() - prompt_gram.sum() / prompt_count) / (prompt_count - 1))


def _compute_advantages(episodes: Sequence[Episode], rewards: Floats) -> list[Floats]:
    """Return the advantages under each of `BASELINES`, scaled to the same expected gradient."""
    config = DEFAULT_TRAINING_CONFIG.advantages
    weights = np.ones(len(episodes))
    advantages = {
        name: rewards - baseline(episodes, rewards, weights, config)
        for name, baseline in BASELINES.items()
    }
    # This baseline includes a reply's own reward, which shrinks the gradient along with its noise.
    advantages["mean"] /= 1 - 1 / (len(episodes) + config.baseline_prior_weight)
    return list(advantages.values())


if __name__ == "__main__":
    typer.run(main)
