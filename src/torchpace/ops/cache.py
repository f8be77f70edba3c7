"""Compiled modules on disk, each named by its sources and its CPU, and made by a child process."""

import contextlib
import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import llvmlite

import torchpace
from torchpace.boot.settings import Settings
from torchpace.boot.stderr import say
from torchpace.machine.cache import cache_folder
from torchpace.machine.cores import allowed_cpus
from torchpace.ops.manifest import CompiledModule, parse_module, read_module
from torchpace.ops.target import register_bytes, target_cpu

_IMPORT = re.compile(r"^from (torchpace[\w.]*) import (\w+(?:, \w+)*)?", re.MULTILINE)
_CHILD, _COMPILER = "torchpace.ops.build", "torchpace.ops.compiler"
_MOST_CHILDREN = 8  # each takes some 300 MB


class KernelsUnavailable(RuntimeError):
    """The message says why."""


def compiled_module(name: str, *, must_be_kept: bool) -> CompiledModule:
    if found := read_module(_cache_path(name)):
        return found
    if not _make_folder() and must_be_kept:
        raise KernelsUnavailable(f"cannot keep kernels in {_folder()}; set NUMBA_CACHE_DIR")
    with _building([name], subprocess.PIPE) as child:
        output, errors = child.communicate()
    if compiled := parse_module(output):
        return compiled
    raise KernelsUnavailable(f"cannot compile {name}: {errors.decode(errors='replace')}")


def compile_missing(names: Iterable[str]) -> None:
    """Side by side, and the largest first. Loading one of them reports any failure."""
    missing = [name for name in set(names) if not _cache_path(name).exists()]
    if missing and _make_folder():
        missing.sort(key=lambda name: -sum(len(_source(each)) for each in _needed_by(name)))
        count = min(len(missing), len(allowed_cpus()), _MOST_CHILDREN)
        with contextlib.ExitStack() as stack:
            children = [
                stack.enter_context(_building(missing, subprocess.DEVNULL)) for _ in range(count)
            ]
            for child in children:
                child.wait()


@contextlib.contextmanager
def _building(names: list[str], output: int) -> Iterator[subprocess.Popen[bytes]]:
    _announce()
    with subprocess.Popen(
        [sys.executable, "-m", _CHILD, *(str(_cache_path(name)) for name in names)],
        cwd=os.path.dirname(sys.executable),  # no file of the user's may shadow a module
        env=_child_environment(),
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        start_new_session=True,  # Ctrl-Z must not stop it while other jobs wait for it
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def _folder() -> Path:
    return cache_folder() / "kernels"


def _make_folder() -> bool:
    with contextlib.suppress(OSError):
        _folder().mkdir(parents=True, exist_ok=True)
    return os.access(_folder(), os.W_OK)


def _cache_path(name: str) -> Path:
    target = target_cpu(), register_bytes(), sys.platform, llvmlite.__version__
    identity = hashlib.sha256(repr(target).encode())
    for module in sorted(_needed_by(name) | _needed_by(_COMPILER)):
        identity.update(_source(module))
    return _folder() / f"{name}-{identity.hexdigest()[:24]}"


@functools.cache
def _needed_by(name: str) -> frozenset[str]:
    """This module and those of ours that it imports, found without importing it."""
    imported = []
    for module, members in _IMPORT.findall(_source(name).decode()):
        is_package = not _source(module)
        imported += [f"{module}.{each}" for each in members.split(", ")] if is_package else [module]
    return frozenset([name]).union(*map(_needed_by, imported))


@functools.cache
def _source(name: str) -> bytes:
    """Empty for a package."""
    path = Path(torchpace.__path__[0], *name.split(".")[1:]).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


def _child_environment() -> dict[str, str]:
    """The user's settings for their own numba code must not reach ours."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    cpu, features = target_cpu()
    # The compiler optimises the whole module once; numba would do so for every function.
    ours = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_OPT": "0"}
    return Settings().exported_to({**kept, **ours})


@functools.cache
def _announce() -> None:
    say("torchpace: compiling kernels, which takes a while; later runs load them from disk.")
