"""Pickle an object for a new process, with its tensors set aside to travel in blocks."""

import io
import pickle
import socket
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchpace.boot.collector import no_collection
from torchpace.data.transfer.blocks import Block, aligned
from torchpace.data.transfer.packed_list import PackedList, TensorSource
from torchpace.data.transfer.packing import pack
from torchpace.data.transfer.sharing import recognise_shared_blocks
from torchpace.data.transfer.table import ROW, Table

LONG_LIST = 100_000
_SHARED_ARRAY_BYTES = 1024
_REDUCERS = ForkingPickler._extra_reducers  # type: ignore[attr-defined]


class Call:
    """Unpickles as `function(*arguments)`."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class SharedTensorPickler(ForkingPickler):
    """`contents`, pickled once. `packed()` or `unpacked()` then unpickles as `contents`."""

    def __init__(self, contents: Any, *pickler_options: Any) -> None:
        self.stream = io.BytesIO()
        super().__init__(self.stream, *pickler_options)
        self.tensors: list[Tensor] = []
        tensors = self.tensors

        def set_aside(tensor: Tensor) -> tuple[Any, ...]:
            tensors.append(tensor)
            return _tensor, (len(tensors) - 1,)

        self.dispatch_table = {
            **self.dispatch_table,
            Tensor: set_aside,
            torch.UntypedStorage: _as_tensor,
        }
        with no_collection():
            self.dump(contents)
            self.clear_memo()

    def packed(self) -> Call:
        """Edits in place reach every process, as they do through torch's own sharing."""
        return self._posted(pack(self.tensors, private=False))

    def unpacked(self) -> Call:
        """With the tensors left to torch's own sharing."""
        return Call(_load, self.stream.getvalue(), {"_tensor": self.tensors.__getitem__})

    def _posted(self, table: Table, arrays: Sequence[Any] = (), handles: Sequence = ()) -> Call:
        # Not through the pipe: the parent would wait there until the child had imported torch.
        parts: list[Any] = [self.stream.getbuffer(), table.rows.view(np.uint8), *arrays]
        places, end = [], 0
        for part in parts:
            places.append(slice(end, end + part.nbytes))
            end += aligned(part.nbytes)
        post = Block.create(end)
        for place, part in zip(places, parts):
            post.put(place.start, part)
        rest = table.blocks, table.layouts, table.others
        return Call(_unpack, post.private_view(), places, *rest, len(self.tensors), list(handles))


class DatasetPickler(SharedTensorPickler):
    """One that serves any number of processes, none of which sees another's edits.

    NumPy arrays travel in a block too, and very long lists of tensors arrive as `PackedList`s.
    """

    def __init__(self, contents: Any) -> None:
        self._listed: list[Tensor] = []
        self._handles: list[Any] = []
        self._stand_ins: dict[int, tuple[Any, Call | None]] = {}
        self._arrays: list[memoryview] = []
        super().__init__(contents, 5, True, partial(_keep_inline, self._arrays))

    def packed(self) -> Call:
        table = pack(self.tensors + self._listed, private=True)
        return self._posted(table, self._arrays, self._handles)

    def persistent_id(self, value: Any) -> Call | None:
        if type(value) in (int, str, float, tuple):
            return None
        if type(value) is list and len(value) >= LONG_LIST or _is_handle(value):
            if id(value) not in self._stand_ins:
                self._stand_ins[id(value)] = value, self._stand_in(value)
            return self._stand_ins[id(value)][1]
        return None

    def _stand_in(self, value: Any) -> Call | None:
        if type(value) is not list:
            self._handles.append(value)
            return Call(_handle, len(self._handles) - 1)
        columns: list[Sequence] = [value]
        of_tuples = set(map(type, value)) == {tuple} and len(set(map(len, value))) == 1
        if of_tuples:
            columns = [tuple(map(itemgetter(field), value)) for field in range(len(value[0]))]
        listed_before = len(self._listed)
        for field, column in enumerate(columns):
            if set(map(type, column)) == {Tensor}:
                columns[field] = range(len(self._listed), len(self._listed) + len(column))
                self._listed += column
        return Call(_packed_list, columns, of_tuples) if len(self._listed) > listed_before else None


def receive_later(receiver: Connection) -> Any:
    with receiver:
        return receiver.recv()


def _keep_inline(set_aside: list[memoryview], buffer: pickle.PickleBuffer) -> bool:
    array = buffer.raw()
    if array.nbytes >= _SHARED_ARRAY_BYTES:
        set_aside.append(array)
    return array.nbytes < _SHARED_ARRAY_BYTES


def _is_handle(value: Any) -> bool:
    """Locks, queues, pipes and shared values must be pickled anew for each process."""
    kind = type(value)
    if kind is socket.socket or "multiprocessing." in str(kind.__module__):
        return True
    return kind in _REDUCERS and hasattr(value, "_wrapper")  # a `RawValue` or `RawArray`


def _as_tensor(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    """Parameters and tensor subclasses pickle their storages."""
    view = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return _storage_of, (view,)


def _storage_of(view: Tensor) -> torch.UntypedStorage:
    return view.untyped_storage()


# Names in a parcel's stream, to which `_Unpickler` gives their meaning.
def _tensor() -> None: ...
def _packed_list() -> None: ...
def _handle() -> None: ...


class _Unpickler(pickle.Unpickler):
    meanings: dict[str, Callable[..., Any]]

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name in self.meanings:
            return self.meanings[name]
        return super().find_class(module, name)

    def persistent_load(self, stand_in: Any) -> Any:
        return stand_in


def _load(stream: Any, meanings: dict[str, Callable[..., Any]], arrays: Sequence = ()) -> Any:
    unpickler = _Unpickler(io.BytesIO(stream), buffers=arrays)
    unpickler.meanings = meanings
    return unpickler.load()


def _unpack(
    post: Block,
    places: list[slice],
    blocks: list[Block],
    layouts: list[Any],
    others: dict[int, Tensor],
    unlisted: int,
    handles: list[Any],
) -> Any:
    stream, rows, *arrays = (memoryview(post)[place] for place in places)
    if not all(block.private for block in blocks):
        recognise_shared_blocks()
    blocks = [block.holding_tensors() for block in blocks]
    table = Table(blocks, layouts, np.frombuffer(rows, ROW), others)
    with no_collection():
        meanings: dict[str, Callable[..., Any]] = {
            "_tensor": table.tensors(np.arange(unlisted)).__getitem__,
            "_packed_list": partial(PackedList, TensorSource(table, unlisted)),
            "_handle": handles.__getitem__,
        }
        return _load(stream, meanings, arrays)
