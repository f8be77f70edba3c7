"""The job gets each signal exactly once, and we live on to report."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NoReturn

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGBREAK")
_WITNESS_WAIT_S = 0.3


@contextlib.contextmanager
def signals_passed_to(child: subprocess.Popen[bytes]) -> Iterator[dict[int, float]]:
    """Gives the signals that only we were sent, and so have passed on; and when."""
    witness = _start_witness()
    passed: dict[int, float] = {}

    def pass_on(number: int, _frame: object) -> None:
        nonlocal witness
        if witness is None:
            return  # a Windows console signals every process on it
        try:
            witness.wait(_WITNESS_WAIT_S)
        except subprocess.TimeoutExpired:
            passed[number] = time.monotonic()
            child.send_signal(number)
        else:
            witness = _start_witness()

    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    before = {
        number: signal.signal(number, pass_on)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield passed
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if witness:
            witness.communicate()


def _start_witness() -> subprocess.Popen[bytes] | None:
    """A process that dies of a signal sent to our whole group, as Ctrl-C is, and of no other."""
    if sys.platform == "win32":
        return None
    waiting = [sys.executable, "-ISc", "import os; os.read(0, 1)"]
    return subprocess.Popen(waiting, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL)


def exit_as(returncode: int) -> NoReturn:
    """End as the job ended: with its code, or of its signal."""
    if returncode < 0 and sys.platform != "win32":
        import resource

        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core must not replace the job's
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    # Windows' codes are unsigned, and sys.exit takes a C int.
    sys.exit(returncode - 2**32 if returncode >= 2**31 else returncode)
