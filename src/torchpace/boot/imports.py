"""Run code when a module is imported, without importing it."""

from __future__ import annotations

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

_before: dict[str, list[Callable[[], None]]] = {}
_after: dict[str, list[Callable[[ModuleType], object]]] = {}
_running: set[str] = set()


def before_import(name: str, callback: Callable[[], None]) -> None:
    """Call `callback` just before module `name` first runs, or now if it already has."""
    if name in sys.modules:
        callback()
    else:
        _before.setdefault(name, []).append(callback)
        _Finder.register()


def when_imported(name: str, callback: Callable[[ModuleType], object]) -> None:
    """Call `callback(module)` once module `name` has run, or now if it already has."""
    if name in sys.modules and name not in _running:
        callback(sys.modules[name])
    else:
        _after.setdefault(name, []).append(callback)
        _Finder.register()


class _Finder:
    searching: set[str] = set()

    @classmethod
    def register(cls) -> None:
        if cls not in sys.meta_path:
            sys.meta_path.insert(0, cls)

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (name not in _before and name not in _after) or name in cls.searching:
            return None
        cls.searching.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            cls.searching.discard(name)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for the real loader until the module runs, so the module keeps no trace of us."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self.real
        _running.add(name)
        try:
            for prepare in _before.pop(name, []):
                prepare()
            self.real.exec_module(module)
        finally:
            _running.discard(name)
        for callback in _after.pop(name, []):
            callback(sys.modules[name])
