"""The part of the speed-ups that has to be settled before a process starts."""

import glob
import os
import site
import subprocess
import sys
from collections.abc import Iterator, Mapping

from torchpace.boot.settings import Settings
from torchpace.machine import openmp
from torchpace.speedups.engine.log import SpeedupLog

_HUGE_PAGES = "glibc.malloc.hugetlb"

# These runtimes abort on some topologies and settings, so one is tried before a job gets it.
_TRIAL = """
import ctypes, os, sys
runtime = ctypes.CDLL(sys.argv[1])
child = os.fork() if runtime.omp_get_max_threads() else None
runtime.GOMP_parallel(ctypes.CDLL(None).getpid, None, 2, 0)
sys.exit(child and os.wait()[1] != 0)
"""


class NoRuntime(Exception):
    pass


def speedup_environment(settings: Settings, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment in which to launch an accelerated job."""
    environment = {**base, **allocator_variables(settings, base)}
    environment.pop(openmp.VARIABLE, None)
    try:
        if _wants_runtime(settings):
            environment[openmp.VARIABLE] = find_runtime(base)
    except NoRuntime as reason:
        SpeedupLog(settings.folder).note("lasting-threads", "fell back", str(reason))
    return environment


def allocator_variables(settings: Settings, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    theirs = base.get("GLIBC_TUNABLES", "")
    if sys.platform != "linux" or "allocator" in settings.off or "glibc.malloc." in theirs:
        return {}
    return {"GLIBC_TUNABLES": ":".join(filter(None, [theirs, f"{_HUGE_PAGES}=1"]))}


def preload_variables(settings: Settings, base: Mapping[str, str] = os.environ) -> dict[str, str]:
    """What gives a process the lasting runtime where we cannot attach to it."""
    if not _wants_runtime(settings):
        return {}
    library = find_runtime(base)
    theirs = base.get("LD_PRELOAD", "").replace(":", " ").split()
    preload = ":".join(dict.fromkeys([*theirs, library]))
    return {"LD_PRELOAD": preload, **openmp.unset_settings(base)}


def _wants_runtime(settings: Settings) -> bool:
    """Elsewhere than on Linux, torch comes with such a runtime."""
    return sys.platform == "linux" and "lasting-threads" not in settings.off


def find_runtime(base: Mapping[str, str]) -> str:
    if openmp.binds_threads(base):
        raise NoRuntime("the environment sets where OpenMP's threads run")
    reason = "no libomp or intel-openmp; pip install intel-openmp"
    for library in installed_runtimes():
        if _passes_trial(library, base):
            return library
        reason = f"{os.path.basename(library)} fails with this machine or these OpenMP settings"
    raise NoRuntime(reason)


def _passes_trial(library: str, base: Mapping[str, str]) -> bool:
    command = [sys.executable, "-I", "-S", "-c", _TRIAL, library]
    environment = {**base, **openmp.unset_settings(base)}
    try:
        subprocess.run(
            command,
            env=environment,
            input=b"",
            capture_output=True,
            timeout=20,
            check=True,
            start_new_session=True,  # a runtime that Ctrl-C interrupts leaves a file in /dev/shm
        )
    except subprocess.SubprocessError:
        return False
    return True


def installed_runtimes() -> Iterator[str]:
    for prefix in (sys.prefix, site.getuserbase(), "/usr/local"):
        yield from glob.glob(os.path.join(glob.escape(prefix), "lib", "libiomp5.so"))
    for pattern in (
        "/usr/lib/*-linux-gnu/libomp.so.5",
        "/usr/lib64/libomp.so",
        "/usr/lib/libomp.so",
    ):
        yield from glob.glob(pattern)
