"""Each NVIDIA GPU's clocks, power, memory and throttling, through NVML where there is a driver."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stallmap.model import gpu_gauges

UNITS = {
    gpu_gauges.UTILIZATION: "%",
    gpu_gauges.MEMORY: "bytes",
    gpu_gauges.CLOCK: "MHz",
    gpu_gauges.MEMORY_CLOCK: "MHz",
    gpu_gauges.POWER: "W",
    gpu_gauges.TEMPERATURE: "C",
}
_LIMITS = {
    "applications_clocks_setting": "ApplicationsClocksSetting",
    "sw_power_cap": "SwPowerCap",
    "hw_slowdown": "HwSlowdown",
    "sw_thermal_slowdown": "SwThermalSlowdown",
    "hw_thermal_slowdown": "HwThermalSlowdown",
    "hw_power_brake_slowdown": "HwPowerBrakeSlowdown",
}
"""What can hold a clock down, as `nvidia-smi` and NVML call it."""


class Gpus:
    """Those that the command may use, numbered as it sees them. NVML makes no CUDA context."""

    def __init__(self) -> None:
        self._handles: list[Any] = []
        try:
            import pynvml  # type: ignore[import-untyped]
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
            gpu_gauges.UTILIZATION: lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu,
            gpu_gauges.MEMORY: lambda: nvml.nvmlDeviceGetMemoryInfo(gpu).used,
            gpu_gauges.CLOCK: lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM),
            gpu_gauges.MEMORY_CLOCK: lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM),
            gpu_gauges.POWER: lambda: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000,
            gpu_gauges.TEMPERATURE: lambda: nvml.nvmlDeviceGetTemperature(
                gpu, nvml.NVML_TEMPERATURE_GPU
            ),
        }
        values = {}
        for name, read in gauges.items():
            with suppress(nvml.NVMLError):  # not every model has every gauge
                values[name] = float(read())
        with suppress(nvml.NVMLError):
            reasons = nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu)
            for name, own in _LIMITS.items():
                bit = getattr(nvml, f"nvmlClocksThrottleReason{own}")
                values[gpu_gauges.REASON + name] = float(bool(reasons & bit))
        return values
