"""Start a command with our settings in its environment, and see it to its end."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping

from torchpace.boot.settings import VARIABLE, Settings
from torchpace.runner import sweeper
from torchpace.runner.command import BadCommand, Command
from torchpace.runner.lifeline import start_tied, swept_if_we_die
from torchpace.runner.signals import signals_passed_to

_TICK_S = 0.5
_LEAVING_S = 10.0
_ENDING = (signal.SIGINT, signal.SIGTERM)

NOTHING_ATTACHED = (
    "No Python process of this command imported torch with us attached. Either it is not Python, "
    "its environment has no torch, or it escaped through `python -I`, `-E` or a reset PYTHONPATH."
)


def launch(
    command: Command,
    settings: Settings,
    environment: Mapping[str, str] = os.environ,
    on_tick: Callable[[subprocess.Popen[bytes]], None] = lambda child: None,
) -> int:
    """The command's return code. `on_tick` is called twice a second while it runs."""
    variables = settings.exported_to(environment)
    mark = f"{VARIABLE}={variables[VARIABLE]}"
    with swept_if_we_die(mark, *([] if settings.watch else [settings.folder])):
        try:
            child, release = start_tied(command.argv, settings.stoppable, env=variables)
        except OSError as error:
            raise BadCommand(f"{command.argv[0]} cannot be started: {error.strerror}.") from error
        with signals_passed_to(child) as passed:
            _tick_until_it_ends(child, on_tick)
        # A signal that ended the first process, caught or not, was meant for the whole job.
        for number, sent_at in passed.items():
            was_caught = number in _ENDING and time.monotonic() - sent_at < _LEAVING_S
            if was_caught or number == -child.returncode:
                _end_the_rest(mark, number)
        release()
    return child.returncode


def _tick_until_it_ends(
    child: subprocess.Popen[bytes], on_tick: Callable[[subprocess.Popen[bytes]], None]
) -> None:
    ended = threading.Event()

    def wait() -> None:
        child.wait()
        ended.set()

    threading.Thread(target=wait, daemon=True).start()
    try:
        while not ended.wait(_TICK_S):
            on_tick(child)
    finally:
        child.wait()  # whatever went wrong with us, the training goes on to its end


def _end_the_rest(mark: str, number: int) -> None:
    """They get the same signal, and may take a while over it to save."""
    sweeper.signal_all(sweeper.processes_of(mark), number)
    until = time.monotonic() + _LEAVING_S
    while sweeper.processes_of(mark) and time.monotonic() < until:
        time.sleep(0.05)
