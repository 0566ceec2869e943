from dataclasses import dataclass

from app.training.offline.job import compute_checkpoint_key
from model.training.offline.loop import TrainingLimits


def test_compute_checkpoint_key_depends_on_values_not_class():
    @dataclass(repr=False)
    class RenamedLimits:
        max_seconds: float
        max_steps: int

    key = compute_checkpoint_key([TrainingLimits(5, 60.0), "text"])
    assert compute_checkpoint_key([RenamedLimits(60.0, 5), "text"]) == key
    assert compute_checkpoint_key([TrainingLimits(6, 60.0), "text"]) != key
