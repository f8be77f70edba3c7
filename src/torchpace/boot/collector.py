"""Holds off garbage collection while another thread's frames are read.

Python 3.11 makes frame objects on demand. A collection during that allocation can run Python code
and let the other thread go on, which leaves the new object pointing at a frame that has gone.
"""

from __future__ import annotations

import gc
import os
import sys

_IS_NEEDED = sys.version_info[:2] == (3, 11)
_held_threshold = 0


def hold_collection() -> None:
    """By the threshold, and not `gc.disable`, whose state scripts read and put back later."""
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
