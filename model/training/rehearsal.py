"""The reference policy's answers to general questions. A KL penalty on them limits forgetting."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import batched

import numpy as np

from model.config import RehearsalConfig
from model.nn.lora import LoraAdapter
from model.policies.greedy_cache import GreedyReplyCache
from model.policies.policy import Policy
from model.types import TokenizedExample

REHEARSAL_PROMPTS = (files(__package__) / "rehearsal_prompts.txt").read_text("utf-8").splitlines()


def iter_rehearsal_examples(
    policy: Policy,
    ref_adapter: LoraAdapter | None,
    system_prompt: str,
    ref_cache: GreedyReplyCache,
    config: RehearsalConfig,
    rng: np.random.Generator,
) -> Iterator[TokenizedExample]:
    """Yield shuffled epochs of greedy answers without end, or none if `policy` is not pretrained.

    They are generated on demand, since a small round uses few of them.
    """
    while policy.is_pretrained:
        prompts = rng.permutation(REHEARSAL_PROMPTS).tolist()
        for batch in batched(prompts, config.generation_batch_size, strict=False):
            episodes = ref_cache.generate_replies(
                policy, ref_adapter, system_prompt, batch, config.max_tokens
            )
            yield from (episode.example for episode in episodes)
