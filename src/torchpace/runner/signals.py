"""The job gets each signal once, as if we were not there, and we live on to report."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NoReturn

# Nothing tells us whether a signal was sent to us alone or, as Ctrl-C is, to our whole process
# group. So a second process of the group, which blocks every signal, is asked if it has it too.
# It waits a moment for senders such as systemd, which go through the processes one by one.
_WITNESS = """
import _signal, os, time
while asked := os.read(0, 1):
    if asked[0] not in _signal.sigpending():
        time.sleep(0.02)
    has_it = asked[0] in _signal.sigpending()
    if has_it:
        _signal.sigwait(asked)
    os.write(1, bytes([has_it]))
"""


def hear_from_children() -> None:
    """If we were started with SIGCHLD ignored, or on macOS unhandled, we would not."""
    if sys.platform != "win32":
        signal.signal(signal.SIGCHLD, lambda *_: None)


@contextlib.contextmanager
def signals_held() -> Iterator[set[int]]:
    """Keeps signals from us, and for good from any thread that starts meanwhile, which would
    otherwise take them from `relay_until_exit`. Gives the mask that we had.
    """
    if sys.platform == "win32":  # a console signals every process on it
        before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGBREAK)}
        for number in before:
            if before[number] != signal.SIG_IGN:
                signal.signal(number, lambda *_: None)  # a child would inherit SIG_IGN
        try:
            yield set()
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield set(mask)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def relay_until_exit(
    child: subprocess.Popen[bytes], argv: tuple[str, ...], meanwhile: AbstractContextManager[None]
) -> int:
    """The child's return code. Call it within `signals_held`, from the main thread."""
    if sys.platform == "win32":
        with meanwhile:
            return child.wait()
    with contextlib.closing(_Relay(child.pid, argv)) as relay, meanwhile:
        child.returncode = relay.run()
    return child.returncode


class _Relay:
    def __init__(self, pid: int, argv: tuple[str, ...]) -> None:
        self._pid = pid
        self._stop_signal = 0  # the one that the job was sent, until it is continued
        # With the job's words, so that `pkill -f` picks it exactly when it picks the job.
        self._witness = subprocess.Popen(
            [sys.executable, "-ISc", _WITNESS, *argv],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )

    def run(self) -> int:
        is_stopped = False
        while True:
            pid, status = os.waitpid(self._pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
                return os.waitstatus_to_exitcode(status)
            if pid:
                is_stopped = os.WIFSTOPPED(status) and self._stays_stopped(os.WSTOPSIG(status))
            elif is_stopped and self._stop_signal:
                self._stop_too()
            elif number := _next_signal():
                self._pass_on(number)

    def close(self) -> None:
        _hand_terminal(self._pid, os.getpgrp())
        self._witness.kill()
        self._witness.communicate()
        for number in signal.sigpending():
            _discard(number)  # it was meant for the job, which has ended

    def _pass_on(self, number: int) -> None:
        if number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT):
            self._stop_signal = 0 if number == signal.SIGCONT else number
        with contextlib.suppress(OSError):  # the job has just ended
            if not self._witness_has(number):
                os.kill(self._pid, number)
                return
            _discard(number)  # `timeout` signals us and then the group
            if self._has_own_group():
                os.killpg(self._pid, number)

    def _witness_has(self, number: int) -> bool:
        witness = self._witness
        assert witness.stdin and witness.stdout
        if witness.poll() is not None:  # someone has killed it
            return False
        was_stopped = os.waitpid(witness.pid, os.WNOHANG | os.WUNTRACED)[0]
        if was_stopped:  # by SIGSTOP to the group, and only we have been continued
            witness.send_signal(signal.SIGCONT)
        witness.stdin.write(bytes([number]))
        return witness.stdout.read(1) == b"\1" and not was_stopped

    def _has_own_group(self) -> bool:
        """`timeout` and `os.setpgrp` make one. In our place, at the head of a shell's job, that
        would have changed nothing, so the new group is treated as ours.
        """
        with contextlib.suppress(ProcessLookupError):
            return os.getpgid(self._pid) != os.getpgrp()
        return False

    def _stays_stopped(self, number: int) -> bool:
        if number == signal.SIGSTOP or not self._has_own_group():
            return True
        if number != signal.SIGTSTP and _hand_terminal(os.getpgrp(), self._pid):
            os.killpg(self._pid, signal.SIGCONT)
            return False
        self._stop_signal = number  # the terminal sent it to that group only
        return True

    def _stop_too(self) -> None:
        """A shell gives its prompt back when the process that it started stops."""
        number, self._stop_signal = self._stop_signal, 0
        if signal.SIGCONT not in signal.sigpending():
            signal.raise_signal(number)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
            signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _next_signal() -> int:
    """0 for the system's own SIGCHLD, which is news of our children and not for the job."""
    if sys.platform == "darwin":
        number = signal.sigwait(signal.valid_signals())
        return 0 if number == signal.SIGCHLD else number
    info = signal.sigwaitinfo(signal.valid_signals())
    return 0 if info.si_signo == signal.SIGCHLD and info.si_code > 0 else info.si_signo


def _discard(number: int) -> None:
    if number in signal.sigpending():
        signal.sigwait([number])


def _hand_terminal(holder: int, taker: int) -> bool:
    """From one process group to another; False if `holder` does not have a terminal."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == holder:
            os.tcsetpgrp(terminal.fileno(), taker)
            return True
    return False


def exit_as(returncode: int) -> NoReturn:
    """End as the job ended: with its code, or of its signal."""
    if returncode < 0 and sys.platform != "win32":
        import resource

        with contextlib.suppress(OSError, AttributeError):  # it may be closed
            sys.stdout.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core must not replace the job's
        if -returncode != signal.SIGKILL:
            signal.signal(-returncode, signal.SIG_DFL)
        os.kill(os.getpid(), -returncode)
    # Windows' codes are unsigned, and sys.exit takes a C int.
    sys.exit(returncode - 2**32 if returncode >= 2**31 else returncode)
