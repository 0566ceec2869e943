import pytest

from app.settings import Settings
from tests.support.openai_client import create_openai_client, save_tool_model
from tests.support.service import run_service


@pytest.fixture(scope="module")
def client(service):
    with create_openai_client(service) as client:
        yield client


@pytest.fixture(scope="session")
def tool_model(tiny_model, tmp_path_factory):
    """Depends on `tiny_model` for its compiled kernels."""
    return save_tool_model(tmp_path_factory.mktemp("tool-model"))


@pytest.fixture(scope="module")
def tool_service(tool_model, tmp_path_factory):
    settings = Settings(
        model=str(tool_model),
        data_dir=tmp_path_factory.mktemp("data"),
        precision="float32",
        max_reply_tokens=200,
        reward_encoder="none",
        abuse_model="none",
    )
    with run_service(settings) as service:
        yield service


@pytest.fixture(scope="module")
def tool_client(tool_service):
    with create_openai_client(tool_service) as client:
        yield client
