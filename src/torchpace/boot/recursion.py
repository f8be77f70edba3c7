"""Gives our wrappers and hooks frames of their own, beyond the script's recursion limit."""

from __future__ import annotations

import functools
import sys

from torchpace.boot.patching import Patcher

RESERVED_FRAMES = 100
_LARGEST_LIMIT = 2**31 - 1


def reserve_frames(patcher: Patcher) -> None:
    """The script still reads and sets its own figure. Until the undo."""
    get_stock, set_stock = sys.getrecursionlimit, sys.setrecursionlimit
    raised = 0  # any other limit was set through a reference taken before now

    @functools.wraps(get_stock)
    def get_limit() -> int:
        limit = get_stock()
        return limit - RESERVED_FRAMES if limit == raised else limit

    @functools.wraps(set_stock)
    def set_limit(limit: int, /) -> None:
        nonlocal raised
        has_room = type(limit) is int and 0 < limit <= _LARGEST_LIMIT - RESERVED_FRAMES
        set_stock(limit + RESERVED_FRAMES if has_room else limit)
        raised = get_stock() if has_room else 0

    set_limit(get_stock())
    patcher.undo.callback(lambda: set_stock(get_limit()))
    # Not `around`, which stands aside while torch compiles: torch changes the limit then.
    patcher.assign(sys, "getrecursionlimit", get_limit)
    patcher.assign(sys, "setrecursionlimit", set_limit)
