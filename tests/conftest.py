import gc
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from filelock import FileLock

from app.heap import freeze_allocations
from app.library_defaults import cap_hub_timeout
from app.store.database import Database
from tests.support.database_templates import copy_sqlite_template, migrate_database
from tests.support.postgresql import create_scratch_database
from tests.support.server import Server
from tests.support.shared_caches import install_shared_caches
from tests.support.tiny_model import save_model

cap_hub_timeout()  # before the conftest of a subdirectory imports the hub's client
if "PYTEST_XDIST_WORKER" not in os.environ:  # workers and servers inherit the variable
    _prepared_weights_directory = TemporaryDirectory(prefix="rapport-prepared-")
    os.environ["HF_ASSETS_CACHE"] = _prepared_weights_directory.name

# Each starts a browser, a process or a service, or migrates a database, for every test.
_SLOW_FIXTURES = {"browser", "database_url", "start_module_server", "start_server", "start_service"}
_MIGRATING_FIXTURES = {"database", "start_service"}


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, object, object]:
    """Collection imports every library. Exclude those objects from all garbage collections."""
    with freeze_allocations():
        return (yield)


@pytest.hookimpl(tryfirst=True)  # before `-m` deselects
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # xdist assigns whole files in this order. Those of tests/model are short, so scheduling them
    # last keeps both workers busy until the end.
    model_tests = Path(__file__).with_name("model")
    items.sort(key=lambda item: item.path.is_relative_to(model_tests))


def pytest_configure() -> None:
    # A developer's own settings must not point a test at their data.
    for name in [name for name in os.environ if name.startswith("RAPPORT_")]:
        del os.environ[name]
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # more threads only slow a tiny model down
    gc.set_threshold(50_000)  # allocations between collections; the default is 2,000
    install_shared_caches()


@pytest.fixture(scope="module", autouse=True)
def freeze_survivors() -> None:
    """Exclude lazily imported libraries from the full collection that follows each round."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The directory of a random Llama with a ChatML template, with the kernels compiled for it."""
    import torch

    from model.kernels.compiler import warm_up_kernels
    from model.kernels.simd import HAS_AVX2
    from model.precision import get_native_dtype

    # One xdist worker compiles, and the others then read Numba's disk cache.
    with FileLock(tmp_path_factory.getbasetemp().parent / "kernels.lock"):
        is_bfloat16 = get_native_dtype(torch.device("cpu")) == torch.bfloat16
        warm_up_kernels("bfloat16" if is_bfloat16 else "float16" if HAS_AVX2 else "float32")
    return save_model(tmp_path_factory.mktemp("tiny-model"))


@pytest.fixture
def seeded(monkeypatch: pytest.MonkeyPatch) -> None:
    """Seed sampling and training, since the gate occasionally rejects a good candidate."""
    seeds = count()
    generator = np.random.default_rng
    monkeypatch.setattr("model.engine.generation.getrandbits", lambda bits: next(seeds))
    monkeypatch.setattr(np.random, "default_rng", lambda seed=0: generator(seed))


def _provide_server_factory(
    tiny_model: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Callable[..., Server]]:
    """Yield a factory: `start(worker=False, RAPPORT_PUBLIC="true")` returns a ready server."""
    with ExitStack() as stack:

        def start(*, worker: bool = False, **variables: object) -> Server:
            directory = tmp_path_factory.mktemp("server")
            server = Server(directory, {"RAPPORT_MODEL": tiny_model, **variables}, worker=worker)
            return stack.enter_context(server.run())

        yield start


start_server = pytest.fixture(_provide_server_factory, name="start_server")
start_module_server = pytest.fixture(
    _provide_server_factory, name="start_module_server", scope="module"
)


@pytest.fixture(scope="session")
def postgresql_template_url() -> Iterator[str]:
    with create_scratch_database() as url:
        migrate_database(url)
        yield url


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[str]:
    """An empty database of each kind.

    It has no schema, unless the test uses one of `_MIGRATING_FIXTURES`: then it is a copy of a
    migrated template.
    """
    is_migrated = not _MIGRATING_FIXTURES.isdisjoint(request.fixturenames)
    if request.param == "sqlite":
        path = copy_sqlite_template(tmp_path) if is_migrated else tmp_path / "rapport.db"
        yield f"sqlite:///{path}"
    else:
        template_url = request.getfixturevalue("postgresql_template_url") if is_migrated else None
        with create_scratch_database(template_url) as url:
            yield url


@pytest.fixture
def database(database_url: str) -> Iterator[Database]:
    """A migrated database of each kind."""
    database = Database(database_url)
    yield database
    database.close()
