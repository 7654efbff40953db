"""All that is noted beside the profiler's own events: samples, labels and settings."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from . import settings
from .cadence import Cadence
from .labels import Labels
from .loaders import Loaders
from .parallel import Passes
from .patches import Patches
from .plan import Plan, append_lines
from .sampler import Sampler, in_background, worker_samples
from .stacks import stack_of


class Witness:
    """Of one capture. A part that fails is left out, and the rest go on."""

    def __init__(self, plan: Plan, labels: Labels, loaders: Loaders, cadence: Cadence) -> None:
        self._plan, self._labels, self._loaders, self._cadence = plan, labels, loaders, cadence
        self._patches = Patches.of_part("labels and settings", plan)
        self._passes: Passes | None = None
        self._sampler = Sampler(labels.sampled)
        self._period = time.time_ns(), 0
        self._loop = settings.framework(stack_of(threading.get_ident()))

    def start(self, step_s: float) -> None:
        self._sampler.fit_to(step_s)
        self.end_step()
        for part in (self._start_labels, self._start_passes, self._start_sampling):
            self._patches.shielded(part)()

    def end_step(self) -> None:
        self._labels.end_step()
        self._sampler.stacks.mark_loop()

    def stop(self) -> None:
        self._period = self._period[0], time.time_ns()
        self._patches.close()
        self._sampler.restore()  # a forked child has no sampler's thread to do so

    def save(self, path: str, rank: int, steps: int) -> None:
        """Write the rank's probe file."""
        sources: list[Callable[[], dict[str, object]]] = [
            settings.versions,
            settings.gpu,
            settings.cores,
            settings.modes,
            lambda: settings.optimizers(self._cadence.optimizers),
            lambda: self._passes.settings(steps) if self._passes else {},
            self._loaders.settings,
        ]
        found: dict[str, object] = {"cuda_graphs": self._cadence.uses_graphs, **self._loop}
        for source in sources:
            found.update(self._patches.shielded(source)() or {})
        if not found.get("torch_compile") and not found["cuda_graphs"]:  # these hide its use
            found.setdefault("autocast_dtype", "none")
        header = {"entry": "stallmap-probe", "version": 1, "rank": rank}
        append_lines(path, header, {"entry": "settings", "values": found}, *self._sampler.take())
        append_lines(path, *worker_samples(self._plan, *self._period))
        self._plan.note("ranges", thread=threading.get_native_id(), ranges=self._labels.late)

    def _start_labels(self) -> None:
        self._labels.start(self._patches)

    def _start_passes(self) -> None:
        self._passes = Passes(self._patches)

    def _start_sampling(self) -> None:
        ended = threading.Event()

        def sample() -> None:
            self._sampler.run(lambda: not ended.is_set(), lambda: None)

        self._patches.callback(in_background("samples", sample, self._plan).join, 1)
        self._patches.callback(ended.set)
