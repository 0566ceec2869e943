import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from model.prepared import PreparedWeights, load_prepared_weights


class Checkpoint:
    """A model directory, and a `prepare` that counts its calls."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir()
        self.directory = directory
        self.weights_path = directory / "model.safetensors"
        self.weights_path.write_text("1")
        self.prepare_count = 0

    def prepare(self):
        self.prepare_count += 1
        value = int(self.weights_path.read_text())
        tensors = {
            "odd": torch.full((3,), value, dtype=torch.int8),
            "scalar": torch.tensor(0.5),
            "empty": torch.empty(0, 16),
            "matrix": torch.arange(128).bfloat16().view(4, 32).T,
        }
        return PreparedWeights(tensors, {"shape": (32, 4)})

    def load(self, variant="int8", layout_version=1, prepare=None):
        name = str(self.directory)
        return load_prepared_weights(name, variant, layout_version, prepare or self.prepare)


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets" / "rapport"


@pytest.fixture
def checkpoint(tmp_path, cache_directory):
    return Checkpoint(tmp_path / "model")


def list_cached_files(cache_directory):
    return [path for path in cache_directory.iterdir() if path.suffix != ".lock"]


def test_load_prepared_weights_maps_file_without_preparing_again(checkpoint, cache_directory):
    checkpoint.load()
    weights = checkpoint.load()

    assert checkpoint.prepare_count == 1
    torch.testing.assert_close(weights.tensors, checkpoint.prepare().tensors, rtol=0, atol=0)
    assert weights.metadata == {"shape": [32, 4]}
    address = weights.tensors["matrix"].data_ptr()
    assert address % 64 == 0
    [path] = list_cached_files(cache_directory)
    mappings = [m for m in psutil.Process().memory_maps(grouped=False) if m.path == str(path)]
    bounds = [[int(bound, 16) for bound in mapping.addr.split("-")] for mapping in mappings]
    assert any(start <= address < end for start, end in bounds)


def test_load_prepared_weights_detects_replacement_with_same_size_and_mtime(
    checkpoint, cache_directory
):
    first = checkpoint.load()
    stat = checkpoint.weights_path.stat()
    time.sleep(0.02)  # the resolution of file timestamps
    checkpoint.weights_path.write_text("2")
    os.utime(checkpoint.weights_path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    assert checkpoint.load().tensors["odd"].tolist() == [2, 2, 2]
    assert len(list_cached_files(cache_directory)) == 1
    assert first.tensors["odd"].tolist() == [1, 1, 1]


def test_load_prepared_weights_does_not_cache_checkpoint_replaced_meanwhile(checkpoint):
    def prepare_then_replace():
        weights = checkpoint.prepare()
        checkpoint.weights_path.write_text("22")
        return weights

    checkpoint.load(prepare=prepare_then_replace)

    assert checkpoint.load().tensors["odd"].tolist() == [22, 22, 22]


def test_load_prepared_weights_keeps_variants_and_replaces_layouts(checkpoint, cache_directory):
    checkpoint.load("int8", 1)
    checkpoint.load("float32", 1)
    checkpoint.load("int8", 2)
    checkpoint.load("float32", 1)

    assert checkpoint.prepare_count == 3
    assert len(list_cached_files(cache_directory)) == 2


def test_load_prepared_weights_deletes_only_unused_files(checkpoint, cache_directory):
    checkpoint.load("unused")
    checkpoint.load("used")
    for path in cache_directory.iterdir():
        os.utime(path, (0, 0))
    checkpoint.load("used")

    checkpoint.load("new")

    variants = sorted(path.name.split("-")[1] for path in list_cached_files(cache_directory))
    assert variants == ["new", "used"]


def test_load_prepared_weights_replaces_truncated_file(checkpoint, cache_directory):
    checkpoint.load()
    [path] = list_cached_files(cache_directory)
    os.truncate(path, path.stat().st_size - 1)

    assert checkpoint.load().tensors["odd"].tolist() == [1, 1, 1]
    checkpoint.load()
    assert checkpoint.prepare_count == 2


def test_load_prepared_weights_prepares_once_for_concurrent_callers(checkpoint):
    def prepare_slowly():
        time.sleep(0.1)
        return checkpoint.prepare()

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(lambda _: checkpoint.load(prepare=prepare_slowly), range(3)))

    assert checkpoint.prepare_count == 1


def test_load_prepared_weights_works_without_writable_cache(checkpoint, cache_directory, caplog):
    cache_directory.parent.write_text("a file, since root ignores permissions")

    weights = checkpoint.load()

    assert weights.tensors["odd"].tolist() == [1, 1, 1]
    assert weights.metadata == {"shape": [32, 4]}
    assert "Can't cache the prepared weights" in caplog.text


def test_load_prepared_weights_leaves_nearly_full_disk_alone(
    checkpoint, cache_directory, monkeypatch, caplog
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100 << 20))

    assert checkpoint.load().tensors["odd"].tolist() == [1, 1, 1]
    assert list_cached_files(cache_directory) == []
    assert "No space left" in caplog.text


def test_load_prepared_weights_deletes_partial_file_after_write_error(
    checkpoint, cache_directory, monkeypatch
):
    def fail_to_sync(_):
        raise OSError(122, "Disk quota exceeded")

    monkeypatch.setattr(os, "fsync", fail_to_sync)

    assert checkpoint.load().tensors["odd"].tolist() == [1, 1, 1]
    assert list_cached_files(cache_directory) == []
