"""A round's progress, as elapsed time over estimated total time, so that it advances evenly.

Work is counted in forward passes over one token. The rate is measured as the round runs.
"""

from collections.abc import Callable, Mapping
from time import monotonic

# The progress of the stages before the generator's, whose duration is not estimated.
SETUP_PROGRESS = 0.03
_REPORT_INTERVAL_SECONDS = 2.0  # each report is a database transaction
_MIN_TOKENS_FOR_RATE = 500
_MIN_REMAINING_FRACTION = 0.1  # of a stage's planned tokens, for one that exceeds them


class ProgressTracker:
    def __init__(
        self,
        planned_tokens: Mapping[str, float],
        report_progress: Callable[[str, float], None],
        round_start_time: float,
        clock: Callable[[], float] = monotonic,
    ) -> None:
        """`planned_tokens` maps each stage, in order, to its expected work."""
        self._pending_stages = dict(planned_tokens)
        self._report_progress = report_progress
        self._round_start_time = round_start_time
        self._clock = clock
        self._start_time = self._report_time = clock()
        self._stage = ""
        self._stage_planned_tokens = 0.0
        self._stage_tokens = self._total_tokens = 0
        self._progress = SETUP_PROGRESS

    def start_stage(self, stage: str) -> None:
        """Report `stage`, and drop the planned stages before it."""
        self._stage = stage
        self._stage_tokens = 0
        self._stage_planned_tokens = self._pending_stages.get(stage, 0)
        while stage in self._pending_stages:
            del self._pending_stages[next(iter(self._pending_stages))]
        self._report()

    def add_tokens(self, token_count: int) -> None:
        self._stage_tokens += token_count
        self._total_tokens += token_count
        if self._clock() - self._report_time >= _REPORT_INTERVAL_SECONDS:
            self._report()

    def _report(self) -> None:
        now = self._report_time = self._clock()
        if self._total_tokens >= _MIN_TOKENS_FOR_RATE:
            planned_tokens = self._stage_planned_tokens
            remaining_tokens = sum(self._pending_stages.values()) + max(
                planned_tokens - self._stage_tokens, _MIN_REMAINING_FRACTION * planned_tokens
            )
            seconds_left = remaining_tokens * (now - self._start_time) / self._total_tokens
            elapsed_seconds = now - self._round_start_time
            self._progress = max(self._progress, elapsed_seconds / (elapsed_seconds + seconds_left))
        self._report_progress(self._stage, self._progress)
