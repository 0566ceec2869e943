"""Every name that the last release made public still exists. Never edit `released/`; add names."""

from pathlib import Path

import pytest

from app.settings import Settings
from tests.public import surface
from tests.support.service import run_service

# Deliberate changes, each with an upgrade step in CHANGELOG.md. None selects by the kind of model.
CHANGED_DEFAULTS = {
    "rapport train seqgan --decoys = 0.0": "rapport train seqgan --decoys = None",
    "rapport train seqgan --discriminator-steps = 1": (
        "rapport train seqgan --discriminator-steps = None"
    ),
    "rapport train seqgan --head-start = 0.3": "rapport train seqgan --head-start = None",
}


@pytest.fixture(scope="module")
def current_names(tiny_model, tmp_path_factory):
    settings = Settings(
        model=str(tiny_model),
        data_dir=tmp_path_factory.mktemp("data"),
        reward_encoder="none",
        abuse_model="none",
    )
    with run_service(settings) as service:
        return {
            "client": set(surface.list_client_names()),
            "columns": set(surface.list_columns(service.services.database.engine)),
            "commands": set(surface.list_commands()),
            "metrics": set(surface.list_metrics(service.admin.get("/metrics").text)),
            "openapi": set(surface.list_openapi_names(service.http.get("/openapi.json").json())),
            "variables": set(surface.list_variables()),
        }


@pytest.mark.parametrize(
    "kind", ["client", "columns", "commands", "metrics", "openapi", "variables"]
)
def test_public_names_include_released_names(current_names, kind):
    released_names = (Path(__file__).parent / f"released/{kind}.txt").read_text().splitlines()
    assert released_names
    expected_names = {CHANGED_DEFAULTS.get(name, name) for name in released_names}
    assert sorted(expected_names - current_names[kind]) == []
