"""Start a command with our settings in its environment, and see it to its end."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping

from torchpace.boot.settings import Settings
from torchpace.runner.command import BadCommand, Command
from torchpace.runner.lifeline import start_tied
from torchpace.runner.signals import relay_until_exit, signals_held

_TICK_S = 0.5

NOTHING_ATTACHED = (
    "No Python process of this command imported torch with us attached. Either it is not Python, "
    "its environment has no torch, or it escaped through `python -I`, `-E` or a reset PYTHONPATH."
)


def launch(
    command: Command,
    settings: Settings,
    environment: Mapping[str, str] = os.environ,
    on_tick: Callable[[int], None] | None = None,
) -> int:
    """The command's return code. `on_tick` is given its pid twice a second, in another thread."""
    with signals_held() as signal_mask:
        try:
            child = start_tied(
                command.argv,
                # On Windows they would end with us, though the script meant them to live on.
                with_descendants=settings.stoppable and sys.platform != "win32",
                signal_mask=signal_mask,
                env=settings.exported_to(environment),
            )
        except OSError as error:
            raise BadCommand(f"{command.argv[0]} cannot be started: {error.strerror}.") from error
        meanwhile = _ticking(on_tick, child.pid) if on_tick else contextlib.nullcontext()
        return relay_until_exit(child, command.argv, meanwhile)


@contextlib.contextmanager
def _ticking(on_tick: Callable[[int], None], pid: int) -> Iterator[None]:
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(_TICK_S):
            on_tick(pid)

    thread = threading.Thread(target=tick)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
