"""Our words, from inside the user's process."""

import contextlib
import os
import sys


def say(text: object) -> None:
    """A closed or full stderr changes neither the script's output nor its exit code."""
    stream = sys.stderr
    with contextlib.suppress(OSError, ValueError):
        # With no stream, descriptor 2 may by now be a file of the script's.
        if stream is sys.__stderr__ and stream is not None:
            # Past its buffer, which would fail again at exit.
            os.write(stream.fileno(), f"{text}\n".encode(stream.encoding, "replace"))
        elif stream is not None:
            print(text, file=stream)
