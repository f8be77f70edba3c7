"""How busy each NVIDIA GPU is, from NVML, which never touches a CUDA context."""

from __future__ import annotations

import os

import pynvml


class GpuMeter:
    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
            self._handles = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]
        except pynvml.NVMLError:  # no driver
            self._handles = []

    def names(self) -> list[str]:
        return [os.fsdecode(pynvml.nvmlDeviceGetName(handle)) for handle in self._handles]

    def read(self) -> list[tuple[int, str, float, int]]:
        """Index, UUID, utilization from 0 to 1, and bytes in use."""
        loads = []
        for index, handle in enumerate(self._handles):
            try:
                uuid = os.fsdecode(pynvml.nvmlDeviceGetUUID(handle))
                busy = pynvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100
                loads.append((index, uuid, busy, pynvml.nvmlDeviceGetMemoryInfo(handle).used))
            except pynvml.NVMLError:  # MIG devices have no utilization
                continue
        return loads
