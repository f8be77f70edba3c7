"""Room for activations, without page faults and with few calls into torch."""

import functools
import math
import weakref

import numpy as np
import torch

_LINE = 64  # bytes in a cache line
_SMALL = 16_384  # floats; malloc reuses smaller blocks by itself


@functools.cache
def room_on(device: torch.device) -> int:
    """Bytes of an accelerator's memory for a chunk of members, and as many for kept noise."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 16
    return 1 << 29


class BlockPool:
    """Hands one thread its large blocks again, the one most likely still cached first."""

    def __init__(self) -> None:
        self._free: list[np.ndarray] = []
        self._scratch = torch.empty(0, device="cpu")

    def floats(self, *shape: int) -> torch.Tensor:
        size = math.prod(shape)
        if size < _SMALL:
            return torch.empty(shape, dtype=torch.float32, device="cpu")
        block = self._block(size)
        # This array lives as long as any view of the tensor does, which tells when it is free.
        lease = block[:size].reshape(shape)
        weakref.finalize(lease, self._free.append, block)
        return torch.from_numpy(lease)

    def scratch(self, size: int) -> int:
        """The address of `size` floats, for one kernel call."""
        if self._scratch.numel() < size:
            self._scratch = self.floats(size)
        return self._scratch.data_ptr()

    def _block(self, size: int) -> np.ndarray:
        for place in reversed(range(len(self._free))):
            if size <= len(self._free[place]) <= 4 * size:
                return self._free.pop(place)
        size = 1 << (size - 1).bit_length()  # so that batches of many sizes need few blocks
        room = np.empty(size + _LINE // 4, np.float32)  # NumPy asks for huge pages; torch does not
        return room[-room.ctypes.data % _LINE // 4 :][:size]
