"""Look on before and after a call, leaving its result, its errors and their tracebacks alone."""

from __future__ import annotations

import functools
from typing import Any, Callable

from torchpace.probe.recorder import Recorder


class Swap:
    """One attribute replaced until the recorder is detached."""

    def __init__(self, recorder: Recorder, owner: Any, attribute: str, replacement: Any) -> None:
        self._owner, self._attribute = owner, attribute
        self._stock = getattr(owner, attribute)
        self._replacement = functools.wraps(self._stock)(replacement)
        self.apply()
        recorder.undo.append(self.remove)

    def apply(self) -> None:
        if getattr(self._owner, self._attribute) is self._stock:
            setattr(self._owner, self._attribute, self._replacement)

    def remove(self) -> None:
        """Unless someone has patched over it; then it stays, and goes quiet with the recorder."""
        if getattr(self._owner, self._attribute) is self._replacement:
            setattr(self._owner, self._attribute, self._stock)


class Patch(Swap):
    """`before(*args, **kwargs)` returns a token; unless it is None, `after(token, result)` follows.

    If the call raised, `after` gets the exception as the result. For hot calls, `is_routine` is a
    cheap test of the first argument that cannot raise: a routine call is not looked at, but for
    `after(None, error)` if it raises.
    """

    def __init__(
        self,
        recorder: Recorder,
        owner: Any,
        attribute: str,
        before: Callable[..., Any],
        after: Callable[[Any, Any], None] | None = None,
        is_routine: Callable[[Any], bool] | None = None,
    ) -> None:
        stock = getattr(owner, attribute)
        before = recorder.guarded(before, attribute)
        after = after and recorder.guarded(after, attribute)

        def observed(*args: Any, **kwargs: Any) -> Any:
            skips = is_routine is not None and is_routine(args[0])
            token = None if skips or not recorder.active else before(*args, **kwargs)
            try:
                result = stock(*args, **kwargs)
            except BaseException as error:
                if after and (skips or token is not None):
                    after(token, error)
                leave_traceback(error)
                raise
            if after and token is not None:
                after(token, result)
            return result

        super().__init__(recorder, owner, attribute, observed)


def leave_traceback(error: BaseException) -> None:
    """Take out the frame that has just caught it. From Python 3.11, a bare `raise` keeps it out."""
    error.__traceback__ = error.__traceback__.tb_next  # type: ignore[union-attr]
