"""A service with a worker beside it, which the test runs one iteration at a time."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import select

from app.store import versions
from app.store.tables import Rating, Round, Version
from app.training.round import RoundRunner
from app.worker.loop import Worker
from model.evaluation.checks import Check
from model.nn.lora import LoraAdapter
from model.policies.policy import Policy
from model.training.online.config import RoundConfig
from model.training.online.data import RoundDataset
from model.training.online.evaluate import Candidate, RoundResult, evaluate_candidate
from model.training.online.train import train_candidate
from model.training.trainer import InitialState
from model.types import TokenizedExample
from tests.support.adapters import create_random_adapter
from tests.support.service import Service


@dataclass(frozen=True)
class TrainingCall:
    policy: Policy
    dataset: RoundDataset
    initial_state: InitialState
    config: RoundConfig


class TrainingStub:
    """Replaces a round's train and evaluate steps. It records calls, and trains if `is_real`."""

    def __init__(self) -> None:
        self.calls: list[TrainingCall] = []
        self.is_real = False
        self.during_training = lambda: None
        self.gate_failure: str | None = None  # the detail of a check that is to fail
        self.checks: list[Check] | None = None  # replaces the stub's checks

    @property
    def dataset(self) -> RoundDataset:
        return self.calls[-1].dataset

    def install(self, monkeypatch) -> None:
        monkeypatch.setattr("app.training.round.train_candidate", self._train_candidate)
        monkeypatch.setattr("app.training.round.evaluate_candidate", self._evaluate_candidate)

    def _train_candidate(self, policy, reward_trainer, dataset, initial_state, config):
        call = TrainingCall(policy, dataset, initial_state, config)
        self.calls.append(call)
        self.during_training()
        if self.is_real:
            return train_candidate(policy, reward_trainer, dataset, initial_state, config)
        return call

    def _evaluate_candidate(self, training) -> RoundResult:
        if self.is_real:
            return evaluate_candidate(training)
        adapter = create_random_adapter(training.policy, len(self.calls))
        rating_ids = [rating.rating_id for rating in training.dataset.rated]
        checks = self.checks or [Check("drift", not self.gate_failure, self.gate_failure or "")]
        return RoundResult("Learned.", {}, Candidate(adapter, b"", rating_ids, {}), checks)


class Bot:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.database = service.services.database
        self.runner = RoundRunner.open(service.services.settings)

    def add_rated_reply(
        self, score: float = 1, user: str = "ann", correction=None, **fields: Any
    ) -> str:
        """Chat once and rate the reply. Return the reply's id."""
        reply_id = self.service.send_chat(user=user, **fields)["id"]
        self.service.send_rating(reply_id=reply_id, user=user, score=score, correction=correction)
        return reply_id

    def post_admin(self, path: str, **fields: object) -> dict[str, Any]:
        response = self.service.admin.post(f"/v1/admin/{path}", json=fields or None)
        return response.raise_for_status().json()

    def list_admin(self, path: str) -> list[dict[str, Any]]:
        return self.service.admin.get(f"/v1/admin/{path}").raise_for_status().json()["data"]

    def get_status(self, *names: str) -> Any:
        status = self.service.get_status()
        return tuple(status[name] for name in names) if len(names) > 1 else status[names[0]]

    def run_worker_iteration(self) -> dict[str, Any] | None:
        """Return the last round. The worker is new, so all of its periodic tasks are due."""
        Worker(self.runner).run_iteration()
        return self.get_status("last_round")

    def track_live_version(self, iteration_count: int) -> list[int]:
        """Run `iteration_count` worker iterations, and return the live version after each."""
        live_versions = []
        for _ in range(iteration_count):
            assert self.run_worker_iteration()
            live_versions.append(self.get_status("live_version"))
        return live_versions

    def run_round(self, **fields: object) -> dict[str, Any]:
        round_id = self.post_admin("rounds", **fields)["id"]
        self.run_worker_iteration()
        return self.service.admin.get(f"/v1/admin/rounds/{round_id}").json()

    def get_version(self, number: int) -> Version:
        with self.database.read() as session:
            version = session.get_one(Version, number)
            session.refresh(version, ["rating_ids"])
            return version

    def load_adapter(self, number: int) -> LoraAdapter | None:
        return self.runner.policies.load_version(number).adapter

    def compute_logprob(self, reply_id: str, number: int) -> float:
        """Return the log-probability of the reply `reply_id` under version `number`."""
        reply = self.service.get_logged_reply(reply_id)
        example = TokenizedExample(reply.prompt_ids, reply.token_ids)
        return sum(
            self.runner.policies.pretrained.compute_logprobs(
                example, 1.0, self.load_adapter(number)
            )
        )

    def advance_time(self, **duration: float) -> None:
        """Move the timestamps that the timer and the canary read back by `duration`."""
        with self.database.write() as session:
            rows = [*session.scalars(select(Rating)), *session.scalars(select(Round))]
            for row in [*rows, versions.get_deployment(session, self.runner.base)]:
                for name in ("created_at", "finished_at", "live_since", "canary_since"):
                    if timestamp := getattr(row, name, None):
                        setattr(row, name, timestamp - timedelta(**duration))
