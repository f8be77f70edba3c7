"""End a job at a step boundary, after any save, and without letting any of its code run."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from torchpace.recording import requests
from torchpace.runner import sweeper

BOUNDARY_WAIT_S = 30.0  # then a job that reaches no boundary is ended where it stands
SAVE_WAIT_S = 300.0
_PEER_WAIT_S = 2.0  # a rank may be stuck in a collective with one that has halted
_LOOK_S = 0.3


def stop_job(folder: Path, pid: int, boundary_wait_s: float = BOUNDARY_WAIT_S) -> bool:
    """False if it ended by itself first."""
    with contextlib.suppress(OSError):
        (folder / requests.STOP).touch()
    began, first_halt = time.monotonic(), None
    writing: set[tuple[str, int]] | None = None
    while _is_alive(pid):
        time.sleep(_LOOK_S)
        now = time.monotonic()
        halted, stepping = (
            _pids(folder, suffix) for suffix in (requests.HALTED, requests.STEPPING)
        )
        first_halt = first_halt or (now if halted else None)
        is_due = now - began > boundary_wait_s or (
            first_halt is not None and (stepping <= halted or now - first_halt > _PEER_WAIT_S)
        )
        if not is_due:
            continue
        family = _freeze()
        was_writing, writing = writing, _files_being_written(family)
        is_saving = bool(_pids(folder, requests.SAVING)) or (
            bool(writing) and writing != was_writing
        )
        # A log that never stops growing is not a save.
        patience_s = SAVE_WAIT_S if _pids(folder, requests.SAVING) else boundary_wait_s + 10
        if is_saving and now - began < patience_s:
            _signal_all(family, "resume")
            continue
        _signal_all(family, "kill")
        return True
    return False


def reap_leftovers() -> None:
    """Wait for the cleaners to finish, so that nothing of a stopped job outlives us."""
    left = psutil.Process().children(recursive=True)
    _, alive = psutil.wait_procs([p for p in left if not _runs(p, [sweeper.__file__])], timeout=5)
    _signal_all(alive, "kill")


def kill_tree(pid: int) -> None:
    """One of several jobs, at once, and without letting any of its code run."""
    with contextlib.suppress(psutil.Error):
        _signal_all(_freeze(psutil.Process(pid)), "kill")


def _freeze(root: psutil.Process | None = None) -> list[psutil.Process]:
    """Parents first, so that none sees a child stop and saves on its way out."""
    frozen: list[psutil.Process] = []
    while fresh := [process for process in _family(root) if process not in frozen]:
        _signal_all(fresh, "suspend")
        frozen += fresh
    return frozen


def _family(root: psutil.Process | None) -> list[psutil.Process]:
    """`root` and its descendants; without one, all of ours."""
    descendants = (root or psutil.Process()).children(recursive=True)
    return [each for each in [root, *descendants] if each and not _runs(each, sweeper.CLEANERS)]


def _runs(process: psutil.Process, programs: Sequence[str]) -> bool:
    try:
        return any(program in " ".join(process.cmdline()) for program in programs)
    except psutil.Error:
        return False


def _files_being_written(family: list[psutil.Process]) -> set[tuple[str, int]]:
    """Paths with their sizes. Only Linux tells how a file was opened, so elsewhere all count."""
    files = set()
    for process in family:
        with contextlib.suppress(psutil.Error, OSError):
            for file in process.open_files():
                if getattr(file, "mode", "w") != "r" and ".torchpace." not in file.path:
                    files.add((file.path, Path(file.path).stat().st_size))
    return files


def _signal_all(processes: list[psutil.Process], action: str) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            getattr(process, action)()


def _pids(folder: Path, suffix: str) -> set[int]:
    return {pid for path in folder.glob(f"*{suffix}") if _is_alive(pid := int(path.stem))}


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
