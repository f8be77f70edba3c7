"""Our words, from inside the user's process."""

import contextlib
import os
import sys
from typing import Any


def say(text: object) -> None:
    """A closed or full stderr changes neither the script's output nor its exit code."""
    stream: Any = sys.stderr
    with contextlib.suppress(OSError, ValueError):
        if stream is None:  # descriptor 2 may by now be a file of the script's
            return
        if stream is sys.__stderr__:  # past its buffer, which would fail again at exit
            os.write(stream.fileno(), f"{text}\n".encode(stream.encoding, "replace"))
        else:
            print(text, file=stream)
