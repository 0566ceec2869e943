"""Caches a model's weights in the layout that inference reads, in a file that processes map.

Mapped pages belong to the page cache, so the API and the worker hold one copy between them, and a
later start converts nothing. The cache is disposable: a missing or damaged file is prepared again.
"""

import errno
import json
import logging
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from uuid import uuid4

import torch
from filelock import FileLock
from huggingface_hub import constants
from safetensors import SafetensorError, safe_open
from torch import Tensor

from model.hub import find_checkpoint_directory

log = logging.getLogger(__name__)

_CHECKPOINT_SUFFIXES = {".bin", ".jinja", ".json", ".model", ".safetensors", ".txt"}
_MAX_UNUSED_SECONDS = 30 * 86_400
_RESERVED_DISK_BYTES = 512 << 20  # left free for the database, which may be on the same disk
_ALIGNMENT_BYTES = 64  # a cache line
_DTYPE_NAMES = {
    torch.bfloat16: "BF16",
    torch.bool: "BOOL",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.float64: "F64",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.uint8: "U8",
}

type _FileStats = frozenset[tuple[str, int, int, int]]


class PreparedWeights(NamedTuple):
    tensors: dict[str, Tensor]  # on the CPU; writing to one would copy its pages
    metadata: dict[str, Any]  # JSON, so a tuple is read back as a list


def load_prepared_weights(
    name: str,
    variant: str,
    layout_version: int | str,
    prepare: Callable[[], PreparedWeights],
    revision: str | None = None,
) -> PreparedWeights:
    """Return the weights of the hub name or directory `name`, mapped from the cache.

    `prepare` runs only if the cache has no file for the checkpoint's current files, `variant` (the
    use and the weight format) and `layout_version`, which must change whenever the result of
    `prepare` does. It may download the checkpoint. `revision` defaults to the one that `hub` loads.
    If the cache can't be written, its result is returned from memory.
    """
    entry = _CacheEntry(name, variant, layout_version, revision)
    if weights := entry.map_file():
        return weights
    with ExitStack() as stack:
        with suppress(OSError):  # writing the file then reports the cause
            entry.directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(entry.lock_path))
        if weights := entry.map_file():  # another process held the lock
            return weights
        initial_stats = entry.stat_checkpoint()
        weights = prepare()
        stats = entry.stat_checkpoint()
        # A download only adds files. Any other change may have come after `prepare` read them.
        if stats and initial_stats <= stats:
            try:
                entry.write_file(weights, stats)
            except OSError as error:
                log.warning(
                    "Can't cache the prepared weights of %s in %s (%s). "
                    "Each process prepares and holds its own copy.",
                    name,
                    entry.directory,
                    error.strerror,
                )
            else:
                return entry.map_file() or weights
    return PreparedWeights(weights.tensors, json.loads(json.dumps(weights.metadata)))


class _CacheEntry:
    """The files of one model and variant. Only the newest is kept."""

    def __init__(
        self, name: str, variant: str, layout_version: int | str, revision: str | None
    ) -> None:
        self._name = name
        self._layout_version = layout_version
        self._revision = revision
        source = Path(name).resolve() if Path(name).is_dir() else Path(name)
        label = re.sub(r"[^\w.-]+", "_", f"{source.name[:64]}-{variant[:48]}", flags=re.ASCII)
        self._prefix = f"{label}-{_hash_values(str(source), variant, revision)}"
        self.directory = Path(constants.HF_ASSETS_CACHE, "rapport")
        self.lock_path = self.directory / f"{self._prefix}.lock"

    def stat_checkpoint(self) -> _FileStats:
        """Return the path, size and timestamps of each of the checkpoint's local files."""
        directory = find_checkpoint_directory(self._name, self._revision)
        if directory is None:
            return frozenset()
        paths = (*directory.glob("*"), *directory.glob("*/*.json"))
        stats = {
            path: path.stat()
            for path in paths
            if path.suffix in _CHECKPOINT_SUFFIXES and path.is_file()
        }
        # A copy can preserve the size and mtime of the file that it replaces, but not its ctime.
        return frozenset(
            (str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path, stat in stats.items()
        )

    def map_file(self) -> PreparedWeights | None:
        try:
            path = self._get_path(self.stat_checkpoint())
            weights = _map_safetensors(path)
        except OSError, SafetensorError:
            return None
        with suppress(OSError):
            os.utime(path)  # records the use, for `_delete_stale_files`
        return weights

    def write_file(self, weights: PreparedWeights, stats: _FileStats) -> None:
        self._delete_stale_files()
        byte_count = sum(tensor.nbytes for tensor in weights.tensors.values())
        if shutil.disk_usage(self.directory).free < byte_count + _RESERVED_DISK_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        partial_path = self.directory / f"{self._prefix}-{uuid4().hex}.partial"
        try:
            with partial_path.open("xb") as file:
                _write_safetensors(file, weights)
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(self._get_path(stats))
        finally:
            partial_path.unlink(missing_ok=True)

    def _get_path(self, stats: _FileStats) -> Path:
        key = _hash_values(sorted(stats), self._layout_version)
        return self.directory / f"{self._prefix}-{key}.safetensors"

    def _delete_stale_files(self) -> None:
        """Delete this entry's earlier files, and any that is unused. Mappings stay valid."""
        for path in self.directory.iterdir():
            with suppress(OSError):  # Windows refuses to delete a mapped file
                is_unused = time.time() - path.stat().st_mtime > _MAX_UNUSED_SECONDS
                if path != self.lock_path and (is_unused or path.name.startswith(self._prefix)):
                    path.unlink()


def _hash_values(*values: object) -> str:
    return sha256(json.dumps(values).encode()).hexdigest()[:16]


def _map_safetensors(path: Path) -> PreparedWeights:
    """Map the file once for each last word of the tensors' names, such as "bias".

    A mapping's pages stay resident until all of its tensors are freed. This way, a caller that
    repacks one kind of tensor in every layer doesn't keep the originals too.
    """
    names_by_kind = defaultdict(list)
    with safe_open(path, framework="pt") as file:
        metadata = json.loads(file.metadata()["json"])
        for name in file.offset_keys():
            names_by_kind[re.split(r"\W", name)[-1]].append(name)
    tensors: dict[str, Tensor] = {}
    for names in names_by_kind.values():
        with safe_open(path, framework="pt") as file:
            tensors |= {name: file.get_tensor(name) for name in names}
    return PreparedWeights(tensors, metadata)


def _write_safetensors(file: BinaryIO, weights: PreparedWeights) -> None:
    """Write `weights` aligned to cache lines. The library's writer aligns them to 8 bytes.

    The format allows no gaps, so tensors whose size would misalign the next one go last.
    """
    tensors = sorted(
        weights.tensors.items(),
        key=lambda item: (item[1].nbytes % _ALIGNMENT_BYTES > 0, -item[1].itemsize),
    )
    header: dict[str, Any] = {"__metadata__": {"json": json.dumps(weights.metadata)}}
    offset = 0
    for name, tensor in tensors:
        header[name] = {
            "dtype": _DTYPE_NAMES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (offset, offset + tensor.nbytes),
        }
        offset += tensor.nbytes
    encoded_header = json.dumps(header).encode()
    encoded_header += b" " * (-(8 + len(encoded_header)) % _ALIGNMENT_BYTES)
    file.write(len(encoded_header).to_bytes(8, "little") + encoded_header)
    for _, tensor in tensors:
        if tensor.numel():
            values = tensor.detach().contiguous().flatten()
            file.write(values.view(torch.uint8).numpy().data)
