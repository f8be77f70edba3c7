"""The decorators that all compiled code goes through. Importing this module imports numba."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.core.types.misc import unliteral
from numba.extending import intrinsic, is_jitted

_PACKAGE = __name__.partition(".")[0]
# Stated here so that the user's NUMBA_* settings for their own code do not reach our cache.
_OPTIONS = {"nogil": True, "error_model": "numpy", "boundscheck": False}

uncached: list[str] = []  # kernels for which no cache folder could be written

if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function that Python calls: on first use, cached on disk, with the GIL released.

    `options` are those of `numba.njit`. Each new combination of argument types compiles anew.
    """
    if function is None:
        return functools.partial(kernel, **options)
    compiled = numba.njit(function, **{**_OPTIONS, "no_cfunc_wrapper": True, **options})
    if is_jitted(compiled):  # not so under NUMBA_DISABLE_JIT
        try:
            compiled._cache = _Cache(function)
        except RuntimeError:
            uncached.append(function.__name__)
        else:
            compiled.compile = _one_process_at_a_time(compiled.compile, compiled._cache.lock)
    return compiled


def helper(function: Any = None, /, **options: Any) -> Any:
    """Compile a function that only kernels call; it is cached as part of them."""
    if function is None:
        return functools.partial(helper, **options)
    wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, **{**_OPTIONS, **wrappers, **options})


def routine(function: Any = None, /, **options: Any) -> Any:
    """A `helper` that is compiled once, where numba would compile it for each constant passed."""
    if function is None:
        return functools.partial(routine, **options)
    compiled = helper(function, **options)
    if is_jitted(compiled):
        resolve = compiled.get_call_template
        compiled.get_call_template = lambda args, kws: resolve([*map(unliteral, args)], kws)
    return compiled


@intrinsic
def pointer(context: Any, address: Any) -> Any:
    """In a kernel, `numba.carray(pointer(tensor.data_ptr()), shape, dtype)` views a tensor.

    That is quicker than `tensor.numpy()`, which also makes the tensor's storage unresizable.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(numba.types.intp), generate


class _Cache(FunctionCache):
    """numba's cache, but stale when any module behind the kernel changes, and never fatal."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest(_sources(function.__globals__, {__file__}))
        self.lock = os.path.join(self.cache_path, f"{function.__module__}.lock")

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = None
        try:
            # numba's own method first loads all that it needs to compile, which doubles the wait.
            rtsys.initialize(context)
            found = self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):  # cut short by a crash or a full disk
            with contextlib.suppress(OSError):
                self.flush()
        if found is None:
            _announce()
            context.refresh()
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, compiled)


def _sources(namespace: dict[str, Any], found: set[str]) -> frozenset[str]:
    """The file of this module, and of each of ours that it takes a function or a module from."""
    found.add(namespace["__file__"])
    for value in list(namespace.values()):
        name = value.__name__ if isinstance(value, type(sys)) else getattr(value, "__module__", "")
        if isinstance(name, str) and name.startswith(f"{_PACKAGE}."):
            module = sys.modules.get(name)
            if module is not None and module.__file__ not in found:
                _sources(vars(module), found)
    return frozenset(found)


@functools.cache
def _digest(files: frozenset[str]) -> bytes:
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in sorted(files))).digest()


def _one_process_at_a_time(compile_: Callable[[Any], Any], lock: str) -> Callable[[Any], Any]:
    """Workers start together: one compiles, and the others then find its result in the cache."""

    def compile_in_turn(signature: Any) -> Any:
        with global_compiler_lock, contextlib.ExitStack() as held:
            # Some network file systems have no locks; there, each process compiles for itself.
            with contextlib.suppress(OSError, NotImplementedError):
                held.enter_context(_file_lock(lock, os.getpid()))
            return compile_(signature)

    return compile_in_turn


@functools.cache
def _file_lock(path: str, process: int) -> filelock.BaseFileLock:
    """One object for each path and process, so that a kernel may call another of its module."""
    return filelock.FileLock(path)


@functools.cache
def _announce() -> None:
    print("torchpace: compiling kernels; later runs load them from disk.", file=sys.stderr)
