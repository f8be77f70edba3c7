"""Turns live frames into nodes of a call tree, and tells the user's code from libraries."""

from __future__ import annotations

import os
import sys
from threading import get_ident
from types import CodeType, FrameType
from typing import Callable, NamedTuple

from torchpace.boot.collector import hold_collection, release_collection
from torchpace.probe.source import source_of
from torchpace.recording.schema import Frame, Stacks

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_UNSEEN = (_PACKAGE + "probe", _PACKAGE + "boot")
# Our frames that stand between the script and what it calls.
_PASSING_THROUGH = ("observed", "exec_module")
_PATCHER = os.path.join(_PACKAGE, "boot", "patching.py")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_MOST_CODES = 20_000
_MOST_NODES = 100_000


class _Code(NamedTuple):
    code: CodeType  # kept alive, so that its id stays its own
    file: str
    function: str
    users: bool
    unseen: bool
    is_hook: bool
    is_root: bool  # a forked child's stack still holds its parent's frames beyond this one


_codes: dict[int, _Code] = {}


def _learn(frame: FrameType) -> _Code:
    if len(_codes) >= _MOST_CODES:
        _codes.clear()
    code = frame.f_code
    path, module = code.co_filename, str(frame.f_globals.get("__name__", ""))
    users = _is_users(path, module)
    function = getattr(code, "co_qualname", code.co_name)
    if sys.version_info < (3, 11) and not users and code.co_varnames[:1] == ("self",):
        function = _qualified_name(frame)
    if users and not path.startswith("<"):
        path = os.path.abspath(path)
    is_root = module == "multiprocessing.process" and code.co_name == "_bootstrap"
    unseen = path.startswith(_UNSEEN)
    is_hook = unseen and path != _PATCHER and code.co_name not in _PASSING_THROUGH
    known = _Code(code, path if users else module, function, users, unseen, is_hook, is_root)
    _codes[id(code)] = known
    return known


def _is_users(path: str, module: str) -> bool:
    if path.startswith("<"):
        return path.startswith("<ipython") or (path == "<stdin>" and module == "__main__")
    if "site-packages" in path or "dist-packages" in path:
        # With `-m package`, the installed package is what the user runs.
        spec = getattr(sys.modules.get("__main__"), "__spec__", None)
        package = spec.name.partition(".")[0] if spec else ""
        launchers = ("", "torch", "accelerate", "ipykernel_launcher", "ipykernel", "pytest")
        return package not in launchers and module.partition(".")[0] in (package, "__main__")
    # torch.compile runs code that it generated from its own cache folder.
    return not path.startswith((_STANDARD_LIBRARY, _PACKAGE)) and not module.startswith("torch.")


def _qualified_name(frame: FrameType) -> str:
    name = frame.f_code.co_name
    owners = [kind for kind in type(frame.f_locals.get("self")).__mro__ if name in vars(kind)]
    here = [kind for kind in owners if kind.__module__ == frame.f_globals.get("__name__")]
    return f"{here[0].__name__}.{name}" if here else name


def _user_frame(file: str, function: str, line: int) -> Frame:
    source = source_of(file)
    return Frame(file, function, line, source.line(line), source.loop_lines.get(line, 0))


def user_site() -> Frame | None:
    """The user's innermost line on the calling thread's stack."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        known = _codes.get(id(frame.f_code)) or _learn(frame)
        if known.users:
            return _user_frame(known.file, known.function, frame.f_lineno)
        if known.is_root:
            break
        frame = frame.f_back
    return None


def all_stacks(wanted: Callable[[int, FrameType], bool]) -> dict[int, list[tuple[str, str, int]]]:
    """By thread, for those wanted. No frame outlives the call: it would keep tensors alive."""
    hold_collection()
    try:
        frames = sys._current_frames()
        del frames[get_ident()]
        return {
            thread: _capture(frame) for thread, frame in frames.items() if wanted(thread, frame)
        }
    finally:
        release_collection()


def _capture(frame: FrameType | None) -> list[tuple[str, str, int]]:
    """File, function and line, innermost first. Quick: the thread may run on at any moment."""
    places = []
    while frame is not None:
        known = _codes.get(id(frame.f_code)) or _learn(frame)
        _, file, function, users, unseen, is_hook, is_root = known
        if is_root:
            break
        if not unseen:
            places.append((file, function, (frame.f_lineno or 1) if users else 0))
        elif is_hook:
            places.clear()  # what a hook of ours has called is not the script's doing
        frame = frame.f_back
    return places


class CallTree:
    def __init__(self) -> None:
        self._frames: dict[tuple[str, str, int], int] = {}
        self._nodes: dict[tuple[int, tuple[str, str, int]], int] = {}
        self._unwritten: list[tuple[int, tuple[str, str, int]]] = []

    def node(self, places: list[tuple[str, str, int]]) -> int:
        """Once the tree is full, a new stack counts as its nearest known caller."""
        node, nodes = -1, self._nodes
        for place in reversed(places):
            child = nodes.get((node, place))
            if child is None:
                if len(nodes) >= _MOST_NODES:
                    break
                child = nodes[node, place] = len(nodes)
                self._unwritten.append((node, place))
            node = child
        return node

    def additions(self) -> list[Stacks]:
        unwritten, self._unwritten = self._unwritten, []
        frames = []
        for _, place in unwritten:
            if place not in self._frames:
                self._frames[place] = len(self._frames)
                frames.append(_user_frame(*place) if place[2] else Frame(*place))
        nodes = [(caller, self._frames[place]) for caller, place in unwritten]
        return [Stacks(frames, nodes)] if nodes else []
