"""What a signature stands for: its category in today's terms, its device and its lane."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stallmap.readers.kineto.columns import Key, Signature

_RENAMED = {
    "operator": "cpu_op",
    "runtime": "cuda_runtime",
    "memcpy": "gpu_memcpy",
    "memset": "gpu_memset",
}
_ON_DEVICE = {"kernel", "gpu_memcpy", "gpu_memset", "cuda_sync"}
_NOT_SPANS = {
    "gpu_user_annotation",  # host labels, repeated on device rows
    "trace",  # the recording window
    "external_correlation",
    "cuda_event",
    "cuda_profiler_range",
    "mtia_ccp_events",
    "mtia_insight",
}
# Until 2022, labelled ranges were filed as operators.
_LABEL = re.compile(r"ProfilerStep#|Optimizer\.\w+#|enumerate\(DataLoader\)|(?:nccl|gloo):\w|## ")
_XLA_DEVICE = re.compile(r"/device:(?!CPU|CUSTOM)(\w+):(\d{1,9})")
_NUMBER = re.compile(r"(?:stream |GPU )?(-?\d{1,18})")
_ALL_STREAMS = (-1, 2**32 - 1)


class Place(NamedTuple):
    category: str | None
    """None for events that are not spans."""
    device: int | None = None
    lane: str | None = None


class Places:
    def __init__(
        self, signatures: Sequence[Signature], titles: Mapping[tuple[str, str | None], str]
    ) -> None:
        self._titles = titles
        self._frames: dict[tuple[Key, Key], Place] = {}
        self._with_streams = {
            pid for (pid, tid), title in titles.items() if tid and title.startswith("Stream")
        }
        hosts = {str(own.pid) for own in signatures if _category(own) == "cpu_op"}
        self._several_hosts = len(hosts) > 1
        processes = [title for (_, tid), title in titles.items() if tid is None]
        self.is_xla = any("/host:" in title or "/device:" in title for title in processes)
        self.device_type = next((m[1] for m in map(_XLA_DEVICE.search, processes) if m), None)
        """GPU or TPU. XLA does not name the model."""

    def of(self, event: Signature) -> Place:
        if event.cat != "python_function":
            return self._place(event)
        # Frames are most of the signatures, and their names do not matter here.
        if (thread := (event.pid, event.tid)) not in self._frames:
            self._frames[thread] = self._place(event)
        return self._frames[thread]

    def _place(self, event: Signature) -> Place:
        category = _category(event)
        if category in _NOT_SPANS:
            return Place(None)
        if category == "overhead":  # It has no thread of its own.
            return Place(category, None, "profiler")
        if category in _ON_DEVICE:
            return Place(category, _device(event.pid, event.device), _stream(event))
        if xla := _XLA_DEVICE.search(self._titles.get((str(event.pid), None), "")):
            return self._on_xla_device(event, int(xla[2]))
        if event.pid == "CUDA functions":  # the profiler of builds without Kineto
            return Place("kernel", _device(event.tid), "stream")
        if not category:
            category = "python_function" if event.name.startswith("$") else "cpu_op"
        if category == "cpu_op" and _LABEL.match(event.name):
            category = "user_annotation"
        return Place(category, None, self._thread(event))

    def _on_xla_device(self, event: Signature, device: int) -> Place:
        """The other rows show the same time again, by operator, module and source line."""
        row = self._titles.get((str(event.pid), str(event.tid)), "")
        if not row.startswith("Stream" if str(event.pid) in self._with_streams else "XLA Ops"):
            return Place(None)
        copies = {"memcpy": "gpu_memcpy", "memset": "gpu_memset"}
        return Place(copies.get(event.name[:6].lower(), "kernel"), device, row)

    def _thread(self, event: Signature) -> str:
        """Unique to the thread. Its number may be text in one event and a number in the next."""
        title = self._titles.get((str(event.pid), str(event.tid)), "")
        lane = f"thread {event.tid}"
        if title:
            lane = title if str(event.tid) in re.findall(r"-?\d+", title) else f"{lane} ({title})"
        return f"process {event.pid}, {lane}" if self._several_hosts else lane


def _category(event: Signature) -> str:
    lower = event.cat.lower()
    return _RENAMED.get(lower, lower)


def _number(key: Key | None) -> int | None:
    match = _NUMBER.fullmatch(str(key).strip())
    return int(match[1]) if match else None


def _device(*keys: Key | None) -> int:
    numbers = (number for number in map(_number, keys) if number is not None)
    return next((number for number in numbers if 0 <= number < 2**31), 0)


def _stream(event: Signature) -> str:
    key = event.tid if event.stream is None else event.stream
    number = _number(key)
    if number in _ALL_STREAMS:
        return "all streams"
    return f"stream {key if number is None else number}"
