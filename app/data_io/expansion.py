"""Limits how far a compressed file may expand."""

from pathlib import Path

from app.data_io.errors import FileError

# A file may expand to the larger of the two. Deflate's maximum ratio is about 1,000.
MIN_EXPANSION_LIMIT_BYTES = 128 << 20
MAX_EXPANSION_RATIO = 200


def get_expansion_limit(path: Path) -> int:
    return max(MIN_EXPANSION_LIMIT_BYTES, MAX_EXPANSION_RATIO * path.stat().st_size)


def check_expanded_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise FileError(
            f"it expands to over {max_bytes >> 20:,} MiB. The limit is {MAX_EXPANSION_RATIO} times "
            f"a file's size, or {MIN_EXPANSION_LIMIT_BYTES >> 20} MiB if that is more"
        )
