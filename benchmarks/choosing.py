"""Some of the speed-ups without the rest, in this process or under `run`."""

import contextlib
from collections.abc import Iterator

from torchpace.speedups.engine.log import SpeedupLog
from torchpace.speedups.engine.registry import load, speedup_names


def run_only(*names: str) -> list[str]:
    return ["run", "--off", ",".join(sorted(set(speedup_names()) - set(names)))]


@contextlib.contextmanager
def installed(*names: str) -> Iterator[SpeedupLog]:
    from torchpace.speedups.engine.fallback import Speedup

    log = SpeedupLog()
    with contextlib.ExitStack() as undo:
        for name in names:
            declaration = load(name)
            speedup = Speedup(name, log, order=declaration.order)
            undo.enter_context(speedup.undo)
            declaration.install(speedup)
        yield log
