"""A map-style data set, for torch's DataLoader. It does not import torch."""

import multiprocessing
import os
from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any

from stallmap.model.errors import UsageError
from stallmap.tune.errors import naming_samples
from stallmap.tune.loading.producer import Assignment, Producer
from stallmap.tune.shipping import Parcel
from stallmap.tune.source import Source


class Dataset:
    """An index is a stored record or, where nothing is stored, a source item."""

    def __init__(self, source: Source, job: Assignment) -> None:
        self._source, self._job = source, job
        # In shared memory, so that `set_epoch` also reaches persistent workers.
        self._epoch: Any = multiprocessing.RawValue("q", 0)
        self._producers: dict[int, Producer] = {}

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch, or every epoch gets the same random draws."""
        self._epoch.value = epoch

    def __len__(self) -> int:
        return self._job.units

    def __getitem__(self, index: int) -> Any:
        samples = self.__getitems__([index])
        if len(samples) != 1:
            raise UsageError(
                f"index {index} gives {len(samples)} samples, because an online step drops or adds "
                "some; store that step, or give the DataLoader a batch_size"
            )
        return samples[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """DataLoader fetches a batch through this, so a batch can shrink or grow."""
        if os.getpid() not in self._producers:
            self._producers = {os.getpid(): Producer(self._job)}
        producer, units = self._producers[os.getpid()], range(len(self))
        producer.chain.epoch, producer.chain.skipped = self._epoch.value, []
        with naming_samples(self._source), producer.chain.as_guest():
            return [value for index in indices for _, value in producer.samples(units[index])]

    def __getstate__(self) -> tuple[Parcel[tuple[Source, Assignment]], Any]:
        # Shared memory can be pickled only for a process that is being started.
        epoch = self._epoch if get_spawning_popen() else self._epoch.value
        return Parcel.of((self._source, self._job)), epoch

    def __setstate__(self, state: tuple[Parcel[tuple[Source, Assignment]], Any]) -> None:
        (self._source, self._job), epoch = state[0].open(), state[1]
        self._epoch = multiprocessing.RawValue("q", epoch) if isinstance(epoch, int) else epoch
        self._producers = {}
