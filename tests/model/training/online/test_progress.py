import pytest

from model.training.online.progress import ProgressTracker


def simulate_round(actual_tokens):
    """Return (seconds, progress) of each report, at 100 tokens per second after 10 s of setup."""
    reports = []
    now = 10
    tracker = ProgressTracker(
        {"unused": 0, "training": 6000, "gate": 3000},
        lambda _, progress: reports.append((now, progress)),
        round_start_time=0,
        clock=lambda: now,
    )
    for stage, token_count in actual_tokens.items():
        tracker.start_stage(stage)
        for _ in range(token_count // 100):
            now += 1
            tracker.add_tokens(100)
    return reports


def test_add_tokens_reports_fraction_of_total_time():
    reports = simulate_round({"training": 6000, "gate": 3000})
    assert len(reports) == 47  # one every 2 s, and one for each stage
    for seconds, progress in reports[3:]:
        assert progress == pytest.approx(seconds / 100, abs=0.05)


@pytest.mark.parametrize("training_tokens", [1000, 20_000])
def test_add_tokens_never_regresses_or_completes_if_plan_is_wrong(training_tokens):
    reports = simulate_round({"training": training_tokens, "unplanned": 500, "gate": 3000})
    fractions = [progress for _, progress in reports]
    assert fractions == sorted(fractions)
    assert 0.9 < fractions[-1] < 1
