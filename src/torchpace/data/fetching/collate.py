"""`default_collate`, bit for bit, without its Python work for each number and each small array."""

from collections.abc import Callable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from torchpace.boot import torch_private

stock = torch_private.collate_module
_NUMBERS: dict[type, type] = {int: np.int64, float: np.float64, bool: np.bool_}
_NUMBERS |= {kind: kind for kind in (np.int64, np.int32, np.uint8, np.float32, np.float64)}
_SMALL_ARRAY_BYTES = 16 << 10
_FEWEST_SAMPLES = 4
_STOCK_MAP = {
    torch.Tensor: stock.collate_tensor_fn,
    np.ndarray: stock.collate_numpy_array_fn,
    (np.bool_, np.number, np.object_): stock.collate_numpy_scalar_fn,
    float: stock.collate_float_fn,
    int: stock.collate_int_fn,
    str: stock.collate_str_fn,
    bytes: stock.collate_str_fn,
}


def collation_is_stock() -> bool:
    """Users may extend torch's table of types, or send new tensors to another device."""
    return (
        stock.default_collate_fn_map == _STOCK_MAP and not torch_private.is_function_mode_enabled()
    )


def stack_in_private_memory() -> None:
    """For a worker of ours, in which torch would stack every batch into /dev/shm."""
    if stock.default_collate_fn_map.get(torch.Tensor) is stock.collate_tensor_fn:
        stock.default_collate_fn_map[torch.Tensor] = _STOCK_MAP[torch.Tensor] = _stack


def quick_collate(batch: Sequence[Any], otherwise: Callable[[Any], Any]) -> Any:
    """Collate `batch`; `otherwise` is torch's way, for the parts on which ours is no faster."""
    kind = type(batch[0])
    if kind is torch.Tensor or len(batch) < _FEWEST_SAMPLES or len(set(map(type, batch))) > 1:
        return otherwise(batch)
    if kind in _NUMBERS:
        numbers = _numbers(batch, kind)
        return otherwise(batch) if numbers is None else numbers.clone()
    if kind is np.ndarray and _are_small_and_alike(batch):
        stacked = torch.from_numpy(np.array(batch))
        if stacked.ndim < 4:
            return stacked.clone()
        return laid_out_like(otherwise(batch[:2]), len(batch)).copy_(stacked)
    if kind is dict:
        return {key: quick_collate([row[key] for row in batch], otherwise) for key in batch[0]}
    if kind in (tuple, list) and len(set(map(len, batch))) == 1:
        columns = _columns_of_numbers(batch) if len(batch[0]) > 2 else None
        return columns or [quick_collate(column, otherwise) for column in zip(*batch)]
    return otherwise(batch)


def laid_out_like(example: torch.Tensor, samples: int) -> torch.Tensor:
    """An empty batch with `example`'s strides: `stack` keeps a channels-last order."""
    return example.new_empty_strided((samples, *example.shape[1:]), example.stride())


def _numbers(values: Sequence[Any], kind: type) -> torch.Tensor | None:
    try:
        return torch.from_numpy(np.fromiter(values, _NUMBERS[kind], len(values)))
    except OverflowError:
        return None


def _columns_of_numbers(rows: Sequence[Sequence[Any]]) -> list[torch.Tensor] | None:
    kind = type(rows[0][0])
    if kind not in _NUMBERS:
        return None
    values = list(chain.from_iterable(rows))
    numbers = _numbers(values, kind) if len(set(map(type, values))) == 1 else None
    if numbers is None:
        return None
    return list(torch.ops.aten.unbind_copy.int(numbers.view(len(rows), -1), 1))


def _are_small_and_alike(arrays: Sequence[np.ndarray]) -> bool:
    first = arrays[0]
    return (
        0 < first.nbytes <= _SMALL_ARRAY_BYTES
        and first.dtype.kind in "biuf"
        and first.dtype.isnative
        and len(set(map(attrgetter("dtype", "shape", "strides"), arrays))) == 1
    )


def _stack(batch: Any, *, collate_fn_map: Any = None) -> torch.Tensor:
    if batch[0].is_nested or batch[0].layout is not torch.strided:
        return stock.collate_tensor_fn(batch)  # for its error
    # As in torch's workers, the batch is contiguous and has the first sample's dtype.
    return torch.stack(batch, out=batch[0].new_empty(len(batch), *batch[0].shape))
