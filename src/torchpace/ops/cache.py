"""Compiled modules on disk, each named by its sources and its CPU, and made by a child process."""

import contextlib
import functools
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import llvmlite

import torchpace
from torchpace.boot.settings import Settings
from torchpace.boot.stderr import say
from torchpace.machine.cache import cache_folder
from torchpace.ops.manifest import CompiledModule, parse_module, read_module
from torchpace.ops.target import register_bytes, target_cpu

_IMPORT = re.compile(rb"^from (torchpace[\w.]*) import (\w+(?:, \w+)*)?", re.MULTILINE)
_CHILD = "torchpace.ops.build"


class KernelsUnavailable(RuntimeError):
    """The message says why."""


def compiled_module(name: str, *, must_be_kept: bool) -> CompiledModule:
    path = _cache_path(name)
    if found := read_module(path):
        return found
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    if must_be_kept and not os.access(path.parent, os.W_OK):
        raise KernelsUnavailable(f"cannot keep kernels in {path.parent}; set NUMBA_CACHE_DIR")
    _announce()
    # In a session of its own, Ctrl-Z cannot stop it while other jobs wait for its result.
    done = subprocess.run(
        [sys.executable, "-m", _CHILD, name, str(path)],
        cwd=os.path.dirname(sys.executable),  # no file of the user's may shadow a module
        env=_child_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
    )
    if compiled := parse_module(done.stdout):
        return compiled
    raise KernelsUnavailable(f"cannot compile {name}: {done.stderr.decode(errors='replace')}")


def _cache_path(name: str) -> Path:
    sources: dict[str, bytes] = {}
    _gather_sources(name, sources)
    _gather_sources("torchpace.ops.compiler", sources)
    target = target_cpu(), register_bytes(), sys.platform, llvmlite.__version__
    identity = hashlib.sha256(repr(target).encode())
    for module in sorted(sources):
        identity.update(sources[module])
    return cache_folder() / "kernels" / f"{name}-{identity.hexdigest()[:24]}"


def _gather_sources(name: str, sources: dict[str, bytes]) -> None:
    """This module's source and those of ours that it imports, found without importing it."""
    if name in sources:
        return
    for root in torchpace.__path__:
        path = Path(root, *name.split(".")[1:]).with_suffix(".py")
        if path.is_file():
            sources[name] = path.read_bytes()
            for package, members in _IMPORT.findall(sources[name]):
                _gather_sources(package.decode(), sources)
                if Path(root, *package.decode().split(".")[1:]).is_dir():
                    for member in members.decode().split(", "):
                        _gather_sources(f"{package.decode()}.{member}", sources)


def _child_environment() -> dict[str, str]:
    """The user's settings for their own numba code must not reach ours."""
    kept = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
    cpu, features = target_cpu()
    # The compiler optimises the whole module once; numba would do so for every function.
    ours = {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features, "NUMBA_OPT": "0"}
    return Settings().exported_to({**kept, **ours})


@functools.cache
def _announce() -> None:
    say("torchpace: compiling kernels; later runs load them from disk.")
