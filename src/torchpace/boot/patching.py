"""The one patcher: hooks on a function or method, composed in a declared order, with undo."""

from __future__ import annotations

import atexit
import contextlib
import enum
import functools
import os
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable

from torchpace.boot import torch_private
from torchpace.boot.guard import guarded
from torchpace.boot.imports import when_imported

Function = Callable[..., Any]
After = Callable[[Any, Any], object]
IsRoutine = Callable[[Any], bool]
_ABSENT = object()
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Order(enum.IntEnum):
    """Of the patches on one attribute, a call meets the lowest first and stock code last."""

    WATCH = 0  # the probe and the trials, which must see what the script sees
    PLAN = 1  # a plan overrides what the script asked for
    RESOURCES = 2  # sharing out cores and threads
    FAST_PATH = 3
    RUNTIME = 4  # upkeep of a library that we loaded, whoever makes the call


class Patcher:
    """One owner's patches. `undo.close()` takes them out, and the first fault of a hook turns
    that hook off and goes to `on_fault`.

    Not for the public functions of `torch` and `torch.nn.functional` that take tensors:
    `__torch_function__` knows them by identity.
    """

    def __init__(self, order: Order, on_fault: Callable[[str], None]) -> None:
        self.order, self.on_fault = order, on_fault
        self.undo = contextlib.ExitStack()

    def guarded(self, hook: Function) -> Function:
        """`hook`, safe to call from the user's code."""
        return guarded(hook, self.on_fault)

    def before(self, owner: object, attribute: str, hook: Function) -> Patch:
        """Call `hook(*args, **kwargs)` first."""
        hook = self.guarded(hook)

        def call(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
            hook(*args, **kwargs)
            return stock(*args, **kwargs)

        return self.around(owner, attribute, call)

    def after(self, owner: object, attribute: str, hook: Function) -> Patch:
        """Call `hook(result, *args, **kwargs)` after each call that returns."""
        hook = self.guarded(hook)

        def call(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
            result = stock(*args, **kwargs)
            hook(result, *args, **kwargs)
            return result

        return self.around(owner, attribute, call)

    def observe(
        self,
        owner: object,
        attribute: str,
        before: Function,
        after: After,
        is_routine: IsRoutine | None = None,
    ) -> Patch:
        """`before(*args, **kwargs)` gives a token; if not None, `after(token, result)` follows.

        If the call raised, the exception is the result. For hot calls, `is_routine` is a cheap
        test of the first argument that cannot raise: a routine call is not looked at, but for
        `after(None, error)` if it raises.
        """
        before, after = self.guarded(before), self.guarded(after)

        def call(stock: Function, /, *args: Any, **kwargs: Any) -> Any:
            skips = is_routine is not None and is_routine(args[0])
            token = None if skips else before(*args, **kwargs)
            try:
                result = stock(*args, **kwargs)
            except BaseException as error:
                if skips or token is not None:
                    after(token, error)
                raise
            if token is not None:
                after(token, result)
            return result

        return self.around(owner, attribute, call)

    def around(self, owner: object, attribute: str, call: Function) -> Patch:
        """Have `call(stock, *args, **kwargs)` take the call, where `stock` is the rest of the
        chain. The user's errors pass through it, so it has no guard: guard its own work.
        """
        patch = Patch(owner, attribute, call, self.order)
        patch.apply()
        self.undo.callback(patch.remove)
        return patch

    def assign(self, owner: object, attribute: str, value: object) -> Assignment:
        """Set the attribute to `value` itself, outside any chain: for what `around` cannot do."""
        assignment = Assignment(owner, attribute, value)
        assignment.apply()
        self.undo.callback(assignment.remove)
        return assignment

    def when_imported(self, module: str, callback: Callable[[ModuleType], object]) -> None:
        wanted = [self.guarded(callback)]
        self.undo.callback(wanted.clear)
        when_imported(module, lambda imported: wanted[0](imported) if wanted else None)

    def at_exit(self, callback: Callable[[], object]) -> None:
        """Also in a `multiprocessing` child, which when forked skips `atexit`."""
        from multiprocessing.process import BaseProcess

        callback = self.guarded(callback)
        atexit.register(callback)
        self.undo.callback(atexit.unregister, callback)
        self.after(BaseProcess, "_bootstrap", lambda *_, **__: callback())


class Patch:
    """One hook on one attribute. It can be removed and applied again, in any order."""

    def __init__(self, owner: object, attribute: str, call: Function, order: Order) -> None:
        self.owner, self.attribute, self.call, self.order = owner, attribute, call, order
        self.chains: list[_Chain] = []

    def apply(self) -> None:
        if self.chains:
            return
        # A new wrapper each time, so that whoever kept the old one as "stock" does not recurse.
        old = _installed_chain(self.owner, self.attribute)
        chain = _Chain(self.owner, self.attribute, old)
        chain.link([self, *(old.patches if old else ())])
        for patch in chain.patches:
            patch.chains.append(chain)
        setattr(self.owner, self.attribute, chain.value)

    def remove(self) -> None:
        """Where someone else has patched over it, the wrapper stays and only passes calls on."""
        while self.chains:
            chain = self.chains.pop()
            chain.link([patch for patch in chain.patches if patch is not self])
            if not chain.patches and _installed_chain(self.owner, self.attribute) is chain:
                _restore(self.owner, self.attribute, chain.original)


class Assignment:
    """Neither applying nor removing it overwrites what someone else has put there since."""

    def __init__(self, owner: object, attribute: str, value: object) -> None:
        self._owner, self._attribute, self._value = owner, attribute, value
        self._original = _own(owner, attribute)

    def apply(self) -> None:
        if _own(self._owner, self._attribute) is self._original:
            setattr(self._owner, self._attribute, self._value)

    def remove(self) -> None:
        if _own(self._owner, self._attribute) is self._value:
            _restore(self._owner, self._attribute, self._original)


class _Chain:
    """The patches of one attribute, and the wrapper that leads a call through them."""

    def __init__(self, owner: object, attribute: str, old: _Chain | None) -> None:
        self.original: object = old.original if old else _own(owner, attribute)
        self.stock: Function = old.stock if old else getattr(owner, attribute)
        self.patches: list[Patch] = []
        self.first = self.stock
        self.wrapper = wrapper = _wrapper(self, owner, attribute)
        declared = (vars(base).get(attribute) for base in getattr(owner, "__mro__", ()))
        is_static = isinstance(next(filter(None, declared), None), (staticmethod, classmethod))
        self.value = staticmethod(wrapper) if is_static else wrapper
        _chains[id(self.value)] = self

    def link(self, patches: list[Patch]) -> None:
        self.patches, first = sorted(patches, key=lambda patch: patch.order), self.stock
        for patch in reversed(self.patches):
            first = functools.partial(patch.call, first)
        self.first = first


_chains: dict[int, _Chain] = {}  # kept for good: TorchScript knows a built-in by its id


def wrapper_codes(order: Order) -> list[CodeType]:
    """Of the wrappers that lead only to patches of that order."""
    return [
        chain.wrapper.__code__
        for chain in list(_chains.values())
        if all(patch.order is order for patch in chain.patches)
    ]


def _own(owner: object, attribute: str) -> object:
    return vars(owner).get(attribute, _ABSENT)


def _installed_chain(owner: object, attribute: str) -> _Chain | None:
    return _chains.get(id(_own(owner, attribute)))


def _restore(owner: object, attribute: str, original: object) -> None:
    if original is _ABSENT:
        delattr(owner, attribute)
    else:
        setattr(owner, attribute, original)


class _Compilers:
    """What wrappers ask of torch. Until it is imported, nothing compiles."""

    is_compiling: Callable[[], object] = bool
    is_tracing: Callable[[], object] = bool

    @classmethod
    def find(cls, torch: Any) -> None:
        cls.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        cls.is_tracing = getattr(torch_private, "tracing_state", torch.jit.is_tracing)


def _wrapper(chain: _Chain, owner: object, attribute: str) -> Function:
    """A function that enters `chain`, but is stock to whatever traces, scripts or pickles it."""
    stock, compilers, hide = chain.stock, _Compilers, hide_our_frames  # our globals are not its own

    def enter(*args: Any, **kwargs: Any) -> Any:
        if compilers.is_compiling() or compilers.is_tracing():
            return stock(*args, **kwargs)
        try:
            return chain.first(*args, **kwargs)
        except BaseException as error:
            hide(error)
            raise

    # TorchScript reads a method's source through __wrapped__, but its names from our globals.
    # Dynamo counts recompilations by code object, so each wrapper has its own.
    code = enter.__code__.replace(co_name=attribute)
    namespace = getattr(stock, "__globals__", globals())
    wrapper = functools.update_wrapper(
        FunctionType(code, namespace, closure=enter.__closure__), stock
    )
    wrapper.__prepare_scriptable__ = lambda: stock  # type: ignore[attr-defined]
    # pickle looks a function up by these names, and must find this one: os's are posix's.
    if isinstance(owner, ModuleType):
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, attribute
    elif isinstance(owner, type):
        wrapper.__module__ = owner.__module__
        wrapper.__qualname__ = f"{owner.__qualname__}.{attribute}"
    can_script = compilers.is_tracing is not bool and hasattr(torch_private, "find_script_builtin")
    if can_script and (operator := torch_private.find_script_builtin(stock)):
        torch_private.register_script_builtin(wrapper, operator)
    return wrapper


def hide_our_frames(error: BaseException) -> None:
    """Have the traceback start in stock code, unless the error is our own.

    From Python 3.11, a bare `raise` does not put the current frame back.
    """
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        entry = entry.tb_next
    error.__traceback__ = entry or error.__traceback__


when_imported("torch", _Compilers.find)
