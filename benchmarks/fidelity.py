"""The KL divergence of each serving mode from the float32 model, in nats per token.

    python -m benchmarks.fidelity DIALOGUES.jsonl.gz

Replies are decoded token by token, and compared with transformers over the whole vocabulary.
"""

from pathlib import Path
from random import Random

import torch
import typer
from torch.nn.functional import kl_div
from transformers import AutoModelForCausalLM

from benchmarks.simulated_users import read_scripts
from model.nn.protocols import CacheBudget, Chunk, LanguageModel
from model.policies.episodes import build_question_requests, generate_episodes
from model.policies.transformer.loading import load_policy
from model.types import SamplingParams, TokenizedExample
from tests.support.scratch_service import SMALL_MODEL

SAMPLING = SamplingParams(max_tokens=48, temperature=0.8)


@torch.inference_mode()
def compute_decode_logits(
    network: LanguageModel, example: TokenizedExample, *, is_deterministic: bool
) -> torch.Tensor:
    """Return the (reply length, vocabulary) logits of `example`, decoded one token per step."""
    runner = network.create_runner(CacheBudget(0, 0))
    runner.add_sequence(0, None, [], len(example.input_ids))
    chunks = [example.prompt_ids, *([token_id] for token_id in example.token_ids[:-1])]
    return torch.cat([runner.step([Chunk(0, chunk_ids, is_deterministic)]) for chunk_ids in chunks])


@torch.inference_mode()
def main(dialogues: Path, model: str = SMALL_MODEL, replies: int = 24, seed: int = 0) -> None:
    scripts = read_scripts(dialogues, Random(seed))
    policy = load_policy(model, context_length=1024)
    messages = [next(scripts)[0] for _ in range(replies)]
    requests = build_question_requests(policy, "You are a friendly assistant.", messages, SAMPLING)
    examples = [episode.example for episode in generate_episodes(policy, requests, None)]
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    reference_logits = torch.cat(
        [
            reference(
                torch.tensor([example.input_ids]), logits_to_keep=len(example.token_ids)
            ).logits[0]
            for example in examples
        ]
    )
    for name, is_deterministic in (("sampled", False), ("with a seed or temperature 0", True)):
        served_logits = torch.cat(
            [
                compute_decode_logits(policy.network, example, is_deterministic=is_deterministic)
                for example in examples
            ]
        )
        served_logprobs, reference_logprobs = (
            (logits.float().cpu() / SAMPLING.temperature).log_softmax(-1)
            for logits in (served_logits, reference_logits)
        )
        divergence = kl_div(
            reference_logprobs, served_logprobs, reduction="batchmean", log_target=True
        )
        print(f"{name}: {divergence:.5f} over {len(served_logprobs)} tokens", flush=True)


if __name__ == "__main__":
    typer.run(main)
