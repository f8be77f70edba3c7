"""The one guard at the edge between our hooks and the user's code."""

from __future__ import annotations

import functools
import os
import traceback
from typing import Any, Callable


def guarded(hook: Callable[..., Any], on_fault: Callable[[str], None]) -> Callable[..., Any]:
    """`hook`, but its first exception turns it off and goes to `on_fault`, not to the user."""
    working = True

    @functools.wraps(hook)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal working
        if working:
            try:
                return hook(*args, **kwargs)
            except Exception as error:
                if raised_by_signal_handler(error):
                    raise
                working = False
                on_fault(describe(error))
        return None

    return call


def raised_by_signal_handler(error: BaseException) -> bool:
    """A handler runs inside whatever code is current; what it raises belongs to the user."""
    import signal

    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def describe(error: BaseException) -> str:
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    place = f"{os.path.basename(frame.f_code.co_filename)}:{line}"
    return f"{type(error).__name__}: {error} ({place})"
