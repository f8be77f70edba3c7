"""Holds off garbage collection."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from typing import Iterator

_IS_NEEDED = sys.version_info[:2] == (3, 11)
_held_threshold = 0


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """For making many objects that will last."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def hold_collection() -> None:
    """For reading another thread's frames, which Python 3.11 makes on demand. A collection then
    can let that thread go on, and leave the new object pointing at a frame that has gone.

    By the threshold, and not `gc.disable`, whose state the running script may read and put back.
    """
    global _held_threshold
    if _IS_NEEDED and (threshold := gc.get_threshold()[0]):
        _held_threshold = threshold
        gc.set_threshold(0)


def release_collection() -> None:
    global _held_threshold
    if _held_threshold:
        if not gc.get_threshold()[0]:  # else the script has just set its own
            gc.set_threshold(_held_threshold)
        _held_threshold = 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=release_collection)
