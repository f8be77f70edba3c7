"""Start a command with our settings in its environment, and see it to its end."""

import os
import subprocess
import threading
from collections.abc import Callable, Mapping
from typing import Any

from torchpace.boot.settings import Settings
from torchpace.runner.command import BadCommand, Command
from torchpace.runner.lifeline import start_tied
from torchpace.runner.signals import signals_passed_to

_TICK_S = 0.5

NOTHING_ATTACHED = (
    "No Python process of this command imported torch with us attached. Either it is not Python, "
    "its environment has no torch, or it escaped through `python -I`, `-E` or a reset PYTHONPATH."
)


def launch(
    command: Command,
    settings: Settings,
    environment: Mapping[str, str] = os.environ,
    on_tick: Callable[[subprocess.Popen[bytes]], None] = lambda child: None,
    **popen_options: Any,
) -> int:
    """The command's return code. `on_tick` is called twice a second while it runs."""
    try:
        child, release = start_tied(
            command.argv, settings.stoppable, env=settings.exported_to(environment), **popen_options
        )
    except OSError as error:
        raise BadCommand(f"{command.argv[0]} cannot be started: {error.strerror}.") from error
    with signals_passed_to(child):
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
    release()
    return child.returncode
