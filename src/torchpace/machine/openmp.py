"""An OpenMP runtime that keeps its threads, loaded in place of the GNU one that torch ships."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import importlib.util
import os
import re
import sys
from typing import Mapping

from torchpace.boot.settings import Settings

VARIABLE = "TORCHPACE_OPENMP"  # the library that the launcher found and tried

SETTINGS = {
    "KMP_BLOCKTIME": "1",  # milliseconds that an idle thread spins, yielding, before it sleeps
    "KMP_AFFINITY": "none",  # some releases would otherwise bind forked children to one core
    "KMP_DUPLICATE_LIB_OK": "TRUE",  # or a package with a copy of its own would abort the job
    "KMP_WARNINGS": "0",
}
_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "KMP_AFFINITY", "GOMP_CPU_AFFINITY")

runtime: ctypes.CDLL | None = None


def attach(settings: Settings) -> None:
    """Called just before torch is imported: whichever library is global first gets its calls."""
    global runtime
    if VARIABLE not in os.environ or binds_threads(os.environ) or not _torch_ships_gnu():
        return
    if os.environ.get("KMP_AFFINITY", "").lower() == "disabled":  # it would abort after a fork
        return
    if hasattr(ctypes.CDLL(None), "GOMP_parallel"):  # the user has preloaded their own choice
        return
    os.environ.update(unset_settings(os.environ))
    with contextlib.suppress(OSError):  # the job's Python may be built for another system
        runtime = ctypes.CDLL(os.environ[VARIABLE], ctypes.RTLD_GLOBAL)
        unregister(runtime)


def unregister(loaded: ctypes.CDLL) -> None:
    """The runtime's note of itself would outlive a process that is killed, or forked."""
    loaded.GOMP_parallel(ctypes.CDLL(None).getpid, None, 1, 0)  # by now it has written the note
    name = f"__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}"
    for folder in ("/dev/shm", "/tmp"):
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(folder, name))


def binds_threads(environment: Mapping[str, str]) -> bool:
    """Whether the user has told OpenMP where to put its threads."""
    values = {environment.get(name, "").lower() for name in _BINDING}
    return bool(values - {"", "none", "false", "disabled"})


def unset_settings(environment: Mapping[str, str]) -> dict[str, str]:
    """Those of SETTINGS on which the user has not spoken, in any runtime's words."""
    theirs = set(environment)
    if theirs & {"OMP_WAIT_POLICY", "KMP_LIBRARY"}:
        theirs.add("KMP_BLOCKTIME")
    return {name: value for name, value in SETTINGS.items() if name not in theirs}


def _torch_ships_gnu() -> bool:
    """False too for a torch older than the speed-ups serve."""
    spec = getattr(sys.modules.get("torch"), "__spec__", None) or importlib.util.find_spec("torch")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else ""
    if not glob.glob(os.path.join(glob.escape(folder), "lib", "libgomp*")):
        return False
    with open(os.path.join(folder, "version.py"), encoding="utf-8") as file:
        version = re.search(r"__version__ = .(\d+)\.(\d+)", file.read())
    return bool(version and (int(version[1]), int(version[2])) >= (2, 6))
