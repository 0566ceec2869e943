"""Divides the period that had traffic into time buckets of a round length."""

from dataclasses import dataclass
from typing import Self

from app.analytics.traffic import TrafficColumns
from model.types import Indices

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR
_BUCKET_LENGTHS = [
    *(minutes * _MINUTE for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * _HOUR for hours in (1, 3, 6, 12)),
    *(days * _DAY for days in (1, 2, 7, 14, 28, 91, 364)),
]
_MIN_TARGET_BUCKETS = 8
_MAX_TARGET_BUCKETS = 48
_RATINGS_PER_BUCKET = 30  # with fewer, a chart shows mostly noise


@dataclass(frozen=True)
class Timeline:
    start: int
    bucket_seconds: int
    bucket_count: int

    @classmethod
    def from_range(cls, first: int, last: int, rating_count: int, utc_offset: int) -> Self:
        """Cover the timestamps `first` to `last`. Days start `utc_offset` seconds east of UTC."""
        target_count = rating_count // _RATINGS_PER_BUCKET
        target_count = min(max(target_count, _MIN_TARGET_BUCKETS), _MAX_TARGET_BUCKETS)
        bucket_seconds = next(
            (length for length in _BUCKET_LENGTHS if length * target_count > last - first),
            _BUCKET_LENGTHS[-1],
        )
        start = first - (first + utc_offset) % bucket_seconds
        return cls(start, bucket_seconds, (last - start) // bucket_seconds + 1)

    def assign_groups(self, rows: TrafficColumns) -> Indices:
        """Return each row's group: 2 * its bucket's index, plus 1 in the control group."""
        bucket_indices = (rows.timestamps - self.start) // self.bucket_seconds
        return 2 * bucket_indices + rows.control_flags
