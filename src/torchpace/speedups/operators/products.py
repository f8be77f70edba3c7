"""Ways to compute `left @ right.T` for plain float32 matrices, and where MKL's is the slow one."""

import functools
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Cpu = Literal["zen", "zen5"]
Product = Callable[[Tensor, Tensor], Tensor]


@functools.cache
def amd_cpu() -> Cpu | None:
    """None also where torch lacks either library, or cannot say what the CPU is."""
    libraries = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    features: dict[str, object] = (
        getattr(torch.cpu, "get_capabilities", dict)() if libraries else {}
    )
    if not (features.get("sse4a") and features.get("avx2")):  # only AMD has the first
        return None
    return "zen5" if features.get("avx512_vp2intersect") else "zen"


def is_large_for_zen5(rows: int, weights: int) -> bool:
    """Long enough to repay a call to oneDNN, which there runs at twice MKL's speed."""
    return rows > 16 and rows * weights >= 1 << 26


def product(left: Tensor, right: Tensor) -> Tensor:
    """By the library that is faster at large products on this CPU. Autograd cannot follow it."""
    if amd_cpu() == "zen5" and is_large_for_zen5(left.shape[0], right.numel()):
        return by_onednn(left, right)
    return by_mkl(left, right)


def by_mkl(left: Tensor, right: Tensor) -> Tensor:
    return left @ right.T


def by_mkl_turned(left: Tensor, right: Tensor) -> Tensor:
    """MKL then rearranges `left`, which is the cheaper when it is much the smaller."""
    return (right @ left.T).T.clone(memory_format=torch.contiguous_format)


def by_onednn(left: Tensor, right: Tensor) -> Tensor:
    # It copies a transposed `left`, as a weight gradient has. The other way round may copy less.
    if not left.is_contiguous() and right.numel() + len(left) * len(right) < left.numel():
        return by_onednn(right.contiguous(), left).T.contiguous()
    # With other strides oneDNN takes a very slow path.
    dense = right if right.T.is_contiguous() else right.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(left, dense, None, "none", [], "")
