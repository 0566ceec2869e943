"""The training steps of a round, and the config and seed of a version, in the admin routes."""

from app.store import rounds
from app.store.tables import Version

STEP = {"step": 1, "kl": 0.25, "entropy": 2.5, "clip_fraction": 0.0, "mean_reward": None}


def test_read_round_returns_steps_and_list_rounds_omits_them(service):
    round_id = service.admin.post("/v1/admin/rounds").json()["id"]
    path = f"/v1/admin/rounds/{round_id}"
    assert service.admin.get(path).json()["steps"] == []
    with service.services.database.write() as session:
        rounds.get_round(session, round_id).steps = [STEP, {"step": 2}]
    assert service.admin.get(path).json()["steps"] == [STEP, dict.fromkeys(STEP) | {"step": 2}]
    assert "steps" not in service.admin.get("/v1/admin/rounds").json()["data"][0]


def test_list_versions_returns_training_config_and_seed(service):
    number, _ = service.add_version(1)
    with service.services.database.write() as session:
        version = session.get_one(Version, number)
        version.training_config = {"learning_rate": 0.001}
        version.seed = 2**40
    versions = service.admin.get("/v1/admin/versions").json()["data"]
    assert [(entry["training_config"], entry["seed"]) for entry in versions] == [
        ({"learning_rate": 0.001}, 2**40),
        (None, None),
    ]
