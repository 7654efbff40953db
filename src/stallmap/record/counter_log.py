"""Write one host's file of machine counters, which several recorders may share."""

import errno
import os
import socket
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from stallmap.model import recording_format
from stallmap.record import gpus, machine


class CounterLog:
    """Where every rank has its own recorder, the first samples, and the rest add only remarks."""

    def __init__(self, folder: Path) -> None:
        self._file = (folder / f"counters.{socket.gethostname()}.jsonl").open("ab", buffering=0)
        self.is_sampler = self._claim()
        if self.is_sampler:
            self._file.truncate(0)  # an earlier attempt may have left counters and no trace
            self._gpus = gpus.Gpus()
            memory = psutil.virtual_memory().total
            self.add(
                recording_format.Header(
                    recording_format.VERSION, machine.UNITS | gpus.UNITS, os.cpu_count(), memory
                )
            )

    def add_sample(self, sample: machine.Sample) -> None:
        values = {name: round(value, 2) for name, value in sample.values.items()}
        self.add(recording_format.Gauges(sample.time_ns, values))
        for device, values in enumerate(self._gpus.read()):
            self.add(recording_format.GpuGauges(sample.time_ns, device, values))

    def add(self, entry: recording_format.Entry) -> None:
        with suppress(OSError):  # a full disk must not stop the training
            self._file.write(msgspec.json.encode(entry) + b"\n")

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()

    def _claim(self) -> bool:
        import fcntl  # Windows has none

        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # any other error is a file system without locks
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True
