import pytest

from nngate.boardcheck.health import Reading, soaked

MIB = 1 << 20


@pytest.mark.parametrize(
    ("times", "memory", "heat", "status"),
    [
        ([2, 9, 2, 2, 9, 2.9], [50] * 6, 60, "pass"),
        ([2, 2, 3, 3, 3.1, 3.1], [50] * 6, 60, "slow"),
        ([2] * 6, [50, 50, 90, 90, 90, 90], 60, "pass"),
        ([2] * 6, [50, 55, 60, 65, 70, 75], 60, "oom"),
        ([2] * 6, [50] * 6, 96, "error"),
    ],
)
def test_a_soak_tells_drift_and_leaks_from_noise(times, memory, heat, status):
    readings = [Reading(each, size * MIB, heat) for each, size in zip(times, memory, strict=True)]
    assert soaked(readings).status == status
