"""Run as two processes. The main one saves the same update, computed distributed and locally."""

import os
import sys

import numpy as np
from safetensors.torch import save_file

from app.serving.base_model import load_base_policy
from app.settings import Settings
from app.training.distributed import init_distributed
from model.config import AdvantageConfig
from model.policies.episodes import build_question_requests, generate_episodes
from model.training.advantages import compute_advantages
from model.training.baselines import compute_mean_baseline
from model.training.trainer import InitialState, LoraTrainer
from model.types import SamplingParams
from tests.support.adapters import create_random_adapter

settings = Settings()
group = init_distributed(settings)
local_policy = load_base_policy(settings, for_training=True)
initial_state = InitialState(
    create_random_adapter(local_policy, 1), create_random_adapter(local_policy, 2)
)
sampling = SamplingParams(max_tokens=8, temperature=0.8)
requests = build_question_requests(local_policy, "Be kind.", list("abcdefg"), sampling)
updates = {}
for name, policy in (("distributed", group.wrap_policy(local_policy)), ("local", local_policy)):
    rng = np.random.default_rng(0)
    episodes = generate_episodes(policy, requests, initial_state.adapter, rng)
    rewards = np.linspace(-1, 1, 7)
    samples = compute_advantages(
        episodes, rewards, np.ones(7), compute_mean_baseline, AdvantageConfig()
    )
    trainer = LoraTrainer(policy, initial_state, "Be kind.", target_kl=5.0, rng=rng)
    trainer.train_epoch(samples, 1.0)
    for key, initial_weights in initial_state.adapter.state_dict().items():
        updates[f"{name}/{key}"] = trainer.adapter.state_dict()[key].detach() - initial_weights
save_file(updates, sys.argv[1])
os._exit(0)
