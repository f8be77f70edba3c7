"""Why a dataset that works in this process might not in another. Asked only under "auto"."""

import ast
import copyreg
import io
import linecache
import multiprocessing
import pickle
import sys
import threading
import traceback
from types import GeneratorType
from typing import Any

import psutil

from torchpace.boot.collector import hold_collection, release_collection
from torchpace.data.loading.reach import Reach, home_of, is_native
from torchpace.data.loading.snapshot import is_mapped

PICKLING_ERRORS = (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError)
# Their objects may refuse to be pickled, but hold nothing that a fork would spoil.
_SAFE_TO_FORK = {"builtins", "_abc", "_thread", "_struct", "functools", "mmap", "weakref"}
_SAFE_TO_FORK |= {"numpy", "pandas", "pyarrow", "torch", "torchpace", "numba"}


def obstacle_to_processes(reach: Reach, start_method: str) -> str:
    """In words for the user; empty when there is none."""
    if multiprocessing.current_process().daemon:
        return "a daemon process cannot start workers"
    if not all(tensor.is_cpu for tensor in reach.tensors):
        return "the dataset holds tensors on a device"
    for kind, example in reach.examples.items():
        if _is_tied_to_this_process(kind, example):
            return f"the dataset holds a {kind.__name__}, which processes cannot share"
    if start_method != "fork":
        if any(map(is_mapped, reach.arrays)):
            return f"{start_method} would read the dataset's mapped files into memory"
        if reach.data_bytes > psutil.virtual_memory().available / 2:
            return f"{start_method} needs a copy of the dataset, which is too large"
        if not _main_is_guarded():
            return f'{start_method} needs a script with `if __name__ == "__main__":`'
    return ""


def _is_tied_to_this_process(kind: type, example: Any) -> bool:
    """Forked workers would share an open file's position, and each repeat a generator's items."""
    if kind is GeneratorType:
        return True
    if not is_native(kind) or home_of(kind).partition(".")[0] in _SAFE_TO_FORK:
        return False
    if kind in copyreg.dispatch_table:
        return False
    if isinstance(example, io.IOBase) and (example.closed or not example.readable()):
        return False
    try:
        example.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    except PICKLING_ERRORS:
        return True
    return False


def _main_is_guarded() -> bool:
    """A spawned worker imports the script again, and without the guard would run all of it."""
    path = getattr(sys.modules["__main__"], "__file__", None)
    if path is None:
        return False
    hold_collection()
    try:
        stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
        lines = [line for frame, line in stack if frame.f_code.co_filename == path]
    finally:
        release_collection()
    if not lines:
        return multiprocessing.parent_process() is not None  # it has been imported safely once
    script = ast.parse("".join(linecache.getlines(path)))
    return any(
        isinstance(node, ast.If)
        and "__main__" in ast.unparse(node.test)
        and node.lineno <= lines[-1] <= (node.end_lineno or 0)
        for node in script.body
    )
