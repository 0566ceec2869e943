"""Cleanup of the files of a killed `rapport train` or replica. Files in use must remain."""

import os

import pytest

from app.store.artifacts import ADAPTER_FILE, ArtifactStore
from app.training.offline.output import TrainingOutput
from app.training.offline.registry import VersionRegistry
from tests.support.adapters import create_random_adapter
from tests.support.vllm import run_fake_vllm_server
from tests.support.waiting import wait_until


def create_registry(bot):
    settings = bot.runner.settings
    return VersionRegistry(settings, bot.database, ArtifactStore(settings.data_dir / "versions"))


def store_output(bot):
    policy = bot.runner.policies.pretrained
    output = TrainingOutput("mle", policy, create_random_adapter(policy, 1), None, {})
    return create_registry(bot).store_output(output, [], {})


def count_artifacts(bot):
    return len(list((bot.runner.settings.data_dir / "versions").iterdir()))


@pytest.mark.parametrize("cleaner", ["worker", "next run"])
def test_delete_orphans_after_interrupted_store(bot, monkeypatch, cleaner):
    def interrupt(*_):
        raise KeyboardInterrupt

    store_output(bot)
    monkeypatch.setattr("app.training.offline.registry.acquire_advisory_lock", interrupt)
    with pytest.raises(KeyboardInterrupt):
        store_output(bot)
    assert count_artifacts(bot) == 2
    if cleaner == "worker":
        bot.run_worker_iteration()
    else:
        create_registry(bot).delete_orphan_files()
    assert count_artifacts(bot) == 1
    assert bot.load_adapter(1)


def test_delete_orphans_spares_running_store(bot, monkeypatch):
    def write_and_run_cleanup(artifacts, *arguments):
        write_file(artifacts, *arguments)
        bot.run_worker_iteration()

    write_file = ArtifactStore.write_file
    monkeypatch.setattr(ArtifactStore, "write_file", write_and_run_cleanup)
    store_output(bot)
    assert bot.load_adapter(1)


def test_delete_partial_checkpoints_keeps_resumable_and_current(bot):
    directory = bot.runner.settings.data_dir / "training"
    directory.mkdir()
    for name in ("killed.draft", "resumable.safetensors"):
        (directory / name).touch()
        os.utime(directory / name, (0, 0))
    (directory / "current.draft").touch()
    bot.run_worker_iteration()
    assert {path.name for path in directory.iterdir()} == {"resumable.safetensors", "current.draft"}


def test_vllm_start_unloads_only_orphan_adapters(bot, start_service):
    with run_fake_vllm_server(bot.runner.policies.pretrained) as vllm:
        number, adapter = bot.service.add_version(1)
        bot.service.promote_version(number)
        start_service(vllm_url=vllm.url).send_chat(max_tokens=1)
        (served_name,) = vllm.adapters
        orphan = bot.runner.settings.data_dir / "vllm" / f"rapport-{32 * 'f'}"
        orphan.mkdir()
        (orphan / ADAPTER_FILE).write_bytes(adapter.to_bytes())
        vllm.adapters[orphan.name] = adapter
        start_service(vllm_url=vllm.url)
        wait_until(lambda: not orphan.exists(), "the orphan to be deleted")
        # The second replica also loads adapters of its own, to verify them.
        assert vllm.adapters.keys() & {served_name, orphan.name} == {served_name}
        assert (orphan.with_name(served_name) / ADAPTER_FILE).exists()
