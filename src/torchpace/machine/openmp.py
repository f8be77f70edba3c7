"""An OpenMP runtime that keeps its threads, loaded in place of the GNU one that torch ships."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import sys
from typing import Mapping

VARIABLE = "TORCHPACE_OPENMP"  # the library that the launcher found and tried

SETTINGS = {
    "KMP_BLOCKTIME": "1",  # milliseconds that an idle thread spins, yielding, before it sleeps
    "KMP_AFFINITY": "none",  # some releases would otherwise bind forked children to one core
    "KMP_INHERIT_FP_CONTROL": "0",  # GNU's threads do not follow `set_flush_denormal` either
    "KMP_WARNINGS": "0",
}
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY")

runtime: ctypes.CDLL | None = None


def load_before_torch() -> None:
    """The first library to be global gets the OpenMP calls of all that load after it, even of
    those that bring a runtime of their own. So no more runtimes are at work than without us.
    """
    global runtime
    if VARIABLE not in os.environ or binds_threads(os.environ):
        return
    if _torch_ships_gnu() and not _has_runtime():
        os.environ.update(unset_settings(os.environ))
        with contextlib.suppress(OSError):  # the job's Python may be built for another system
            runtime = ctypes.CDLL(os.environ[VARIABLE], ctypes.RTLD_GLOBAL)
    # Before Ctrl-C can cut torch's import short. LLVM 16's would hang if that import failed.
    if runtime and "libiomp" in os.environ[VARIABLE]:
        runtime.omp_get_max_threads()  # this starts it, but no thread
        unregister()


def unregister() -> None:
    """Removes the file that a runtime makes as it starts, which would outlive a killed process."""
    for path in _registrations():
        with contextlib.suppress(OSError):
            os.unlink(path)


def binds_threads(environment: Mapping[str, str]) -> bool:
    """Whether the user has told OpenMP where to put its threads."""
    values = {environment.get(name, "").lower() for name in _BINDING}
    return bool(values - {"", "none", "false"})


def unset_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Those of SETTINGS on which the user has not spoken, in any runtime's words."""
    theirs = set(environment)
    if theirs & {"OMP_WAIT_POLICY", "KMP_LIBRARY"}:
        theirs.add("KMP_BLOCKTIME")
    return {name: value for name, value in SETTINGS.items() if name not in theirs}


def _registrations() -> list[str]:
    """The file by which an Intel or LLVM runtime tells a second copy to abort."""
    name = f"__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}"
    return [os.path.join(folder, name) for folder in ("/dev/shm", "/tmp")]


def _has_runtime() -> bool:
    """One that the user preloaded, that torch would share with another package, or that is a
    copy of ours at work.
    """
    with contextlib.suppress(OSError):
        return bool(ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD))
    is_registered = any(map(os.path.exists, _registrations()))
    return is_registered or hasattr(ctypes.CDLL(None), "GOMP_parallel")


def _torch_ships_gnu() -> bool:
    """False too for a torch older than the speed-ups serve."""
    folder = sys.modules["torch"].__path__[0]
    libraries = os.path.join(folder, "lib")
    if not os.path.isdir(libraries) or not any("libgomp" in name for name in os.listdir(libraries)):
        return False
    with open(os.path.join(folder, "version.py"), encoding="utf-8") as file:
        version = re.search(r"__version__ = .(\d+)\.(\d+)", file.read())
    return bool(version and (int(version[1]), int(version[2])) >= (2, 6))
