"""A model's buffers at one moment."""

import torch
from torch import nn


class BufferSnapshot:
    def __init__(self, model: nn.Module) -> None:
        self._saved = [
            (module, name, buffer, buffer.clone())
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if buffer.layout == torch.strided
        ]

    def restore(self) -> None:
        """Undo both ways of changing a buffer: writing to it, and assigning another."""
        for module, name, buffer, copy in self._saved:
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)
            if not torch.equal(buffer, copy):
                buffer.resize_as_(copy).copy_(copy)

    def became_non_finite(self, earlier: "BufferSnapshot") -> bool:
        return self._non_finite() > earlier._non_finite()

    def _non_finite(self) -> int:
        return sum(not copy.isfinite().all() for *_, copy in self._saved)
