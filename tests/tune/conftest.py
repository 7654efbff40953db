import pytest

from stallmap import Pipeline
from tests.tune import steps


@pytest.fixture
def pipeline():
    """Three steps that can be stored, then one that cannot."""
    return (
        Pipeline(range(40))
        .step(steps.expand, deterministic=True)
        .step(steps.scale, deterministic=True)
        .step(steps.ragged, deterministic=True)
        .step(steps.jitter)
    )


@pytest.fixture
def probe_in_process(monkeypatch):
    """Probe in this process: starting two workers is most of a small build's time."""

    def each(self, steps, function, calls):
        return [function(*arguments) for arguments in calls]

    monkeypatch.setattr("stallmap.tune.loading.pool.Pool.each", each)


@pytest.fixture(scope="module")
def without_race():
    """Loading torch in the DataLoader's process would be most of a small search's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stallmap.tune.search.race.has_torch", lambda: False)
        yield
