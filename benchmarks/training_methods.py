"""The methods that `benchmarks.methods` compares. All train a LoRA of one rank on every layer."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from statistics import fmean
from tempfile import TemporaryDirectory
from time import monotonic, process_time
from typing import Any, Protocol

import torch
from safetensors.torch import save
lazy from datasets import Dataset
lazy from peft import LoraConfig, get_peft_model_state_dict, set_peft_model_state_dict
lazy from transformers import AutoModelForCausalLM
lazy from trl.trainer.kto_config import KTOConfig
lazy from trl.trainer.kto_trainer import KTOTrainer

from app.settings import Settings
from model.config import BaselineName, TrainingConfig
from model.loss import LossInput, accumulate_gradients
from model.nn.lora import LoraAdapter
from model.policies.greedy_cache import GreedyReplyCache
from model.policies.policy import Policy
from model.precision import get_native_dtype
from model.rewards.feedback import RatedEpisode
from model.rewards.preference.reward_model import RewardModelTrainer
from model.rewards.toxicity import load_toxicity_classifier
from model.text.encoder import load_encoder
from model.training.online.config import RoundConfig
from model.training.online.data import RoundDataset
from model.training.online.evaluate import RoundResult, train_and_evaluate
from model.training.trainer import InitialState
from model.types import SamplingParams

SYSTEM_PROMPT = "You are a friendly assistant."
SAMPLING = SamplingParams(max_tokens=48, temperature=0.8)
LORA_RANK = TrainingConfig.lora_rank
MINIBATCH_SIZE = TrainingConfig.minibatch_size
ADAM_LEARNING_RATE = 1e-3


class Method(Protocol):
    @property
    def adapter(self) -> LoraAdapter | None: ...

    def train_round(self, rated: list[RatedEpisode]) -> None: ...


class RapportMethod:
    """The worker's round with default settings, gate included."""

    def __init__(self, policy: Policy, baseline: BaselineName | None = None, seed: int = 0) -> None:
        defaults = Settings.model_construct()
        self._train_and_evaluate = partial(train_and_evaluate, policy, RewardModelTrainer())
        self.config = RoundConfig(
            SAMPLING,
            baseline or defaults.baseline,
            defaults.max_drift,
            toxicity_classifier=load_toxicity_classifier(defaults.abuse_model),
            relevance_encoder=load_encoder(defaults.reward_encoder),
            ref_cache=GreedyReplyCache(),
            seed=1000 * seed,
        )
        self.results: list[RoundResult] = []
        self._state = InitialState()
        self._rated: list[RatedEpisode] = []

    @property
    def adapter(self) -> LoraAdapter | None:
        return self._state.adapter

    def train_round(self, rated: list[RatedEpisode]) -> None:
        self._rated += rated
        self.config = replace(self.config, seed=self.config.seed + 1, start_time=monotonic())
        result = self._train_and_evaluate(
            RoundDataset(SYSTEM_PROMPT, self._rated), self._state, self.config
        )
        self.results.append(result)
        candidate = result.candidate
        if candidate and all(check.passed for check in result.checks):
            self._state = InitialState(
                candidate.adapter, None, candidate.optimizer_state, candidate.metrics["drift"]
            )
            self._rated = [
                replace(row, is_new=row.rating_id not in candidate.rating_ids)
                for row in self._rated
            ]
            self.config = replace(self.config, rejection_count=0)
        else:
            self.config = replace(self.config, rejection_count=self.config.rejection_count + 1)


class WeightedLikelihoodMethod:
    """One pass of Adam, with one weight for all the tokens of a reply and no KL term."""

    def __init__(self, compute_weight: Callable[[float, float], float], policy: Policy) -> None:
        self._compute_weight = compute_weight
        self._network = policy.network
        self.adapter = policy.initialize_adapter(LORA_RANK).copy(
            policy.network.device, trainable=True
        )
        self._optimizer = torch.optim.Adam(self.adapter.state_dict().values(), ADAM_LEARNING_RATE)

    def train_round(self, rated: list[RatedEpisode]) -> None:
        mean_score = fmean(row.score for row in rated)
        examples = [
            LossInput(
                row.episode.example,
                partial(torch.full_like, fill_value=weight),
                SAMPLING.temperature,
            )
            for row in rated
            if (weight := self._compute_weight(row.score, mean_score))
        ]
        for batch_start in range(0, len(examples), MINIBATCH_SIZE):
            accumulate_gradients(
                self._network,
                self.adapter,
                None,
                examples[batch_start : batch_start + MINIBATCH_SIZE],
            )
            torch.nn.utils.clip_grad_norm_(self.adapter.state_dict().values(), 1)
            self._optimizer.step()
            self._optimizer.zero_grad()


class KtoMethod:
    """One pass of TRL's trainer, against the base model, with the thumbs' weights balanced."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._model = AutoModelForCausalLM.from_pretrained(policy.base.name, dtype=torch.float32)
        self.adapter: LoraAdapter | None = None
        self.seconds = 0.0  # CPU time of the last epoch, without setup

    def train_round(self, rated: list[RatedEpisode]) -> None:
        rows = [
            {
                "prompt": [message.to_json() for message in row.episode.request.history],
                "completion": [{"role": "assistant", "content": row.episode.text}],
                "label": row.score > 0,
            }
            for row in rated
        ]
        positive_count = sum(row.score > 0 for row in rated)
        with TemporaryDirectory() as output_directory, redirect_stdout(sys.stderr):
            config = KTOConfig(
                output_directory,
                learning_rate=ADAM_LEARNING_RATE,
                lr_scheduler_type="constant",
                num_train_epochs=1,
                per_device_train_batch_size=MINIBATCH_SIZE,
                desirable_weight=max(len(rated) - positive_count, 1) / max(positive_count, 1),
                gradient_checkpointing=False,
                use_cpu=True,
                # TRL defaults to bfloat16, which is several times slower where it is emulated.
                bf16=get_native_dtype(torch.device("cpu")) == torch.bfloat16,
                save_strategy="no",
                report_to="none",
            )
            lora_config = LoraConfig(r=LORA_RANK, lora_alpha=LORA_RANK, target_modules="all-linear")
            dataset = Dataset.from_list(rows)
            trainer: Any = KTOTrainer(
                self._model, args=config, train_dataset=dataset, peft_config=lora_config
            )
            if self.adapter:  # only now, so that the trainer's reference stays the base model
                set_peft_model_state_dict(trainer.model, self.adapter.state_dict())
            start_time = process_time()
            trainer.train()
            self.seconds = process_time() - start_time
        self.adapter = self._policy.load_adapter(save(get_peft_model_state_dict(trainer.model)))
        self._model = trainer.model.unload()


METHODS: dict[str, Callable[[Policy], Method]] = {
    "rapport": RapportMethod,
    "rapport-mean": partial(RapportMethod, baseline="mean"),
    "rapport-leave-one-out": partial(RapportMethod, baseline="leave_one_out"),
    "reinforce": partial(WeightedLikelihoodMethod, lambda score, mean_score: score - mean_score),
    "thumbs-up": partial(WeightedLikelihoodMethod, lambda score, _: float(score > 0)),
    "kto": KtoMethod,
}
