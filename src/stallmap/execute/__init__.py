"""Run a function over many items: in this process, in local processes, or on Ray."""

from collections.abc import Iterator
from contextlib import contextmanager

from stallmap.execute.executor import Sharing
from stallmap.model.errors import UsageError


@contextmanager
def open_executor(jobs: int | None = None, ray: str | None = None) -> Iterator[Sharing]:
    """Local processes, by default one a core, or the Ray cluster at an address."""
    from stallmap.execute.local import LocalProcesses
    from stallmap.execute.ray import RayCluster

    if jobs is not None and jobs < 1:
        raise UsageError(f"--jobs is {jobs}; it must be at least 1")
    with RayCluster(ray) if ray else LocalProcesses(jobs) as executor:
        yield executor
