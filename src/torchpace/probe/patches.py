"""Look on before and after a call, leaving its result, its errors and their tracebacks alone."""

from __future__ import annotations

import functools
from typing import Any, Callable

from torchpace.probe.recorder import Recorder


class Patch:
    """`before(*args, **kwargs)` returns a token; unless it is None, `after(token, result)` follows.

    If the call raised, `after` gets the exception as the result. `wanted(first_argument)` is a
    cheap test, for hot calls, that must not raise.
    """

    def __init__(
        self,
        recorder: Recorder,
        owner: Any,
        attribute: str,
        before: Callable[..., Any],
        after: Callable[[Any, Any], None] | None = None,
        wanted: Callable[[Any], bool] | None = None,
    ) -> None:
        stock = getattr(owner, attribute)
        before = recorder.guarded(before, attribute)
        after = after and recorder.guarded(after, attribute)

        @functools.wraps(stock)
        def observed(*args: Any, **kwargs: Any) -> Any:
            token = None
            if (wanted is None or wanted(args[0])) and recorder.active:
                token = before(*args, **kwargs)
            try:
                result = stock(*args, **kwargs)
            except BaseException as error:
                if after and token is not None:
                    after(token, error)
                error.__traceback__ = error.__traceback__.tb_next  # type: ignore[union-attr]
                raise
            if after and token is not None:
                after(token, result)
            return result

        self._owner, self._attribute = owner, attribute
        self._stock, self._observed = stock, observed
        self.apply()
        recorder.undo.append(self.remove)

    def apply(self) -> None:
        if getattr(self._owner, self._attribute) is self._stock:
            setattr(self._owner, self._attribute, self._observed)

    def remove(self) -> None:
        """Unless someone has patched over it; then it stays, and goes quiet with the recorder."""
        if getattr(self._owner, self._attribute) is self._observed:
            setattr(self._owner, self._attribute, self._stock)
