"""A line of progress at the foot of the terminal, below whatever the script prints."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

_SAVE, _RESTORE, _CLEAR = "\x1b7", "\x1b8", "\x1b[2K"


@contextlib.contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """The script's output scrolls in a region above it, so neither overwrites the other."""
    understands_codes = os.environ.get("TERM", "dumb") != "dumb" or "WT_SESSION" in os.environ
    rows = 0

    def show(text: str) -> None:
        nonlocal rows
        size = os.get_terminal_size(sys.stderr.fileno())
        if size.lines < 3:
            return
        if size.lines != rows:
            rows = size.lines
            # Down a row and up again, to make room if the cursor is on the last one.
            _write(f"\x1bD\x1bM{_SAVE}\x1b[1;{rows - 1}r{_RESTORE}")
        _write(f"{_SAVE}\x1b[{rows};1H{_CLEAR}\x1b[2m{text[: size.columns - 1]}\x1b[0m{_RESTORE}")

    try:
        yield show if sys.stderr.isatty() and understands_codes else lambda text: None
    finally:
        if rows:
            _write(f"{_SAVE}\x1b[r\x1b[{rows};1H{_CLEAR}{_RESTORE}")


def _write(codes: str) -> None:
    print(codes, end="", file=sys.stderr, flush=True)
