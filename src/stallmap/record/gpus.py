"""Each NVIDIA GPU's clocks, power, memory and throttling, through NVML where there is a driver."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

UNITS = {
    "gpu_busy": "%",
    "gpu_memory_used": "bytes",
    "sm_clock": "MHz",
    "memory_clock": "MHz",
    "power": "W",
    "temperature": "C",
    "throttle_reasons": "bits",
}


class Gpus:
    """Those that the command may use, numbered as it sees them. NVML makes no CUDA context."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        try:
            import pynvml  # type: ignore[import-not-found,import-untyped,unused-ignore]
        except ImportError:
            return
        self._nvml = pynvml
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
            self._handles = self._visible([*map(pynvml.nvmlDeviceGetHandleByIndex, range(count))])

    def read(self) -> list[dict[str, float]]:
        return [self._read(handle) for handle in self._handles]

    def _visible(self, handles: list[Any]) -> list[Any]:
        if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
            return handles
        visible = []
        for word in map(str.strip, chosen.split(",")):
            fitting = [
                handle
                for index, handle in enumerate(handles)
                if word == str(index)
                or (
                    word.startswith("GPU-")
                    and self._nvml.nvmlDeviceGetUUID(handle).startswith(word)
                )
            ]
            if not fitting:  # CUDA ignores the rest too
                break
            visible.append(fitting[0])
        return visible

    def _read(self, gpu: Any) -> dict[str, float]:
        nvml = self._nvml
        gauges: dict[str, Callable[[], float]] = {
            "gpu_busy": lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "gpu_memory_used": lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
            "sm_clock": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
            "memory_clock": lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
            "power": lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
            "temperature": lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
            "throttle_reasons": lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
        }
        values = {}
        for name, read in gauges.items():
            with suppress(nvml.NVMLError):  # not every model has every gauge
                values[name] = float(read())
        return values
