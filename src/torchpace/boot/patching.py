"""The one patcher: hooks on a function or method, composed in a declared order, with undo."""

from __future__ import annotations

import atexit
import contextlib
import enum
import functools
import os
from types import FunctionType, ModuleType
from typing import Any, Callable

from torchpace.boot.guard import guarded
from torchpace.boot.imports import when_imported

Function = Callable[..., Any]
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

    def around(self, owner: object, attribute: str, call: Function) -> Patch:
        """Have `call(stock, *args, **kwargs)` take the call, where `stock` is the rest of the
        chain. The user's errors pass through it, so it has no guard: guard its own work.
        """
        patch = Patch(owner, attribute, call, self.order)
        patch.apply()
        self.undo.callback(patch.remove)
        return patch

    def assign(self, owner: object, attribute: str, value: object) -> None:
        """Set a value that is not a function, such as a flag, until the undo."""
        self.undo.callback(_restore, owner, attribute, vars(owner).get(attribute, _ABSENT))
        setattr(owner, attribute, value)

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


class _Chain:
    """The patches of one attribute, and the wrapper that leads a call through them."""

    def __init__(self, owner: object, attribute: str, old: _Chain | None) -> None:
        self.original: object = old.original if old else vars(owner).get(attribute, _ABSENT)
        self.stock: Function = old.stock if old else getattr(owner, attribute)
        self.patches: list[Patch] = []
        self.first = self.stock
        wrapper = _wrapper(self, owner, attribute)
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


def _installed_chain(owner: object, attribute: str) -> _Chain | None:
    return _chains.get(id(vars(owner).get(attribute)))


def _restore(owner: object, attribute: str, original: object) -> None:
    if original is _ABSENT:
        delattr(owner, attribute)
    else:
        setattr(owner, attribute, original)


class _Compilers:
    """What wrappers ask of torch. Until it is imported, nothing compiles."""

    is_compiling: Callable[[], object] = bool
    is_tracing: Callable[[], object] = bool
    builtins: Any = None

    @classmethod
    def find(cls, torch: Any) -> None:
        cls.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        cls.is_tracing, cls.builtins = torch._C._get_tracing_state, torch.jit._builtins


def _wrapper(chain: _Chain, owner: object, attribute: str) -> Function:
    """A function that enters `chain`, but is stock to whatever traces, scripts or pickles it."""
    stock, compilers, hide_our_frames = chain.stock, _Compilers, _hide_our_frames

    def enter(*args: Any, **kwargs: Any) -> Any:
        if compilers.is_compiling() or compilers.is_tracing():
            return stock(*args, **kwargs)
        try:
            return chain.first(*args, **kwargs)
        except BaseException as error:
            hide_our_frames(error)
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
    if compilers.builtins and (operator := compilers.builtins._find_builtin(stock)):
        compilers.builtins._register_builtin(wrapper, operator)
    return wrapper


def _hide_our_frames(error: BaseException) -> None:
    """Have the traceback start in stock code, unless the error is our own.

    From Python 3.11, a bare `raise` does not put the current frame back.
    """
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        entry = entry.tb_next
    error.__traceback__ = entry or error.__traceback__


when_imported("torch", _Compilers.find)
