from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from app.settings import Settings
from tests.support.fake_sampler import FakeSampler
from tests.support.learning import Bot, TrainingStub
from tests.support.service import Service, run_service


def _build_settings(model: Path, data_directory: Path, /, **overrides: object) -> Settings:
    defaults = {"model": str(model), "precision": "float32", "max_reply_tokens": 24}
    defaults["abuse_model"] = "none"
    return Settings(reward_encoder="none", **defaults | {"data_dir": data_directory} | overrides)


@pytest.fixture
def start_service(tiny_model: Path, tmp_path: Path) -> Iterator[Callable[..., Service]]:
    """A factory that takes settings. A test's services share a data directory, like replicas."""
    with ExitStack() as stack:
        yield lambda **overrides: stack.enter_context(
            run_service(_build_settings(tiny_model, tmp_path / "data", **overrides))
        )


@pytest.fixture(scope="module")
def service(tiny_model: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Service]:
    """Shared by the tests of a module."""
    with run_service(
        _build_settings(tiny_model, tmp_path_factory.mktemp("data"))
    ) as running_service:
        yield running_service


@pytest.fixture
def service_on_each_database(database_url: str, start_service: Callable[..., Service]) -> Service:
    return start_service(database_url=database_url)


@pytest.fixture
def fake_sampler(start_service: object, monkeypatch: pytest.MonkeyPatch) -> Iterator[FakeSampler]:
    """Depends on `start_service`, so that the engine is released before that fixture's teardown."""
    fake_sampler = FakeSampler()
    monkeypatch.setattr("model.engine.scheduler.sample", fake_sampler)
    yield fake_sampler
    fake_sampler.released.set()


@pytest.fixture
def training(monkeypatch: pytest.MonkeyPatch) -> TrainingStub:
    training = TrainingStub()
    training.install(monkeypatch)
    return training


@pytest.fixture
def start_bot(
    start_service: Callable[..., Service], training: TrainingStub
) -> Iterator[Callable[..., Bot]]:
    """Like `start_service`, with a worker. A second bot in a test simulates a restart."""
    with ExitStack() as stack:

        def create_bot(**overrides: object) -> Bot:
            bot = Bot(start_service(**{"max_reply_tokens": 8} | overrides))
            stack.callback(bot.runner.database.close)
            return bot

        yield create_bot


@pytest.fixture
def bot(start_bot: Callable[..., Bot]) -> Bot:
    return start_bot()
