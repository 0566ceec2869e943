import errno
import socket

import pytest

from app.store.artifacts import _S3_CLIENT_CONFIG, ADAPTER_FILE, ArtifactStore, DamagedArtifactError
from app.store.tables import Version


def test_read_file_verifies_checksum(tmp_path):
    store = ArtifactStore(tmp_path)
    key, checksums = store.write_artifact({ADAPTER_FILE: b"weights"})
    version = Version(number=3, artifact=key, checksums=checksums)
    assert store.read_file(version, ADAPTER_FILE) == b"weights"
    (tmp_path / key / ADAPTER_FILE).write_bytes(b"weighty")
    with pytest.raises(DamagedArtifactError, match="version 3 fails its checksum"):
        store.read_file(version, ADAPTER_FILE)
    store.delete_artifact(key)
    with pytest.raises(DamagedArtifactError, match="can't be read"):
        store.read_file(version, ADAPTER_FILE)


def test_write_artifact_cleans_up_on_full_disk(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        ArtifactStore(tmp_path).write_artifact({ADAPTER_FILE: b"weights"})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_artifact_store_times_out_on_silent_server(monkeypatch):
    monkeypatch.setitem(_S3_CLIENT_CONFIG, "read_timeout", 0.2)
    monkeypatch.setattr("app.store.artifacts._UPLOAD_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent_server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{silent_server.getsockname()[1]}")
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "for-tests")
        store = ArtifactStore("s3://bucket/bot")
        with pytest.raises(DamagedArtifactError, match="ReadTimeoutError"):
            store.read_file(Version(number=1, artifact="key"), ADAPTER_FILE)
        silent_server.setblocking(False)
        for _ in range(2):
            silent_server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent_server.accept()
        with pytest.raises(OSError, match="The store of versions failed"):
            store.write_file("key", ADAPTER_FILE, b"weights")
