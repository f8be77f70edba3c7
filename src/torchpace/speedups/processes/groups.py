"""How many processes will run side by side, known when the first of them starts.

Waiting to see would make thread counts, and so results, depend on timing. So we read the code
that is starting them: the size of a pool, or the length of the loop around the call.
"""

import ast
import functools
import itertools
import linecache
import math
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import NamedTuple

from torchpace.speedups.processes.lengths import Unknown, length_of

_WAITS = {"wait", "result", "communicate", "recv", "is_alive", "poll", "terminate", "kill"}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
# After any other call, the process just started may have been waited for.
_HARMLESS = {
    *("append", "add", "insert", "setdefault", "update", "len", "str", "int", "format"),
    *("print", "info", "debug", "write", "flush", "sleep"),
    *("Process", "Pipe", "Queue", "start", "close", "put", "send"),
}
_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_OUR_HOOKS = tuple(os.path.join(_PACKAGE, part, "") for part in ("speedups", "boot", "probe"))
_CALLERS_READ = 5


class Group(NamedTuple):
    size: int
    origin: object = None  # the same for all its members


ALONE = Group(1)


def group_being_started() -> Group:
    """Raises `Unknown` for a loop whose length cannot be read without running the user's code."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    callers = (frame for frame in frames if not frame.f_code.co_filename.startswith(_OUR_HOOKS))
    for frame in itertools.islice(callers, _CALLERS_READ):
        if group := _library_group(frame) or _group_in_source(frame):
            return group
    return ALONE


def _library_group(frame: FrameType) -> Group | None:
    match frame.f_globals.get("__name__"), frame.f_code.co_name:
        case "multiprocessing.pool", "_repopulate_pool_static":
            return Group(frame.f_locals["processes"], id(frame.f_locals["pool"]))
        case "concurrent.futures.process", _:
            return Group(frame.f_locals["self"]._max_workers, id(frame.f_locals["self"]))
        case "torch.utils.data.dataloader" | "multiprocessing.managers", _:
            return ALONE  # loader workers take one thread each, and managers compute nothing
    return ALONE if frame.f_code.co_filename.startswith(_PACKAGE + os.sep) else None


def _group_in_source(frame: FrameType) -> Group | None:
    """None if this frame neither repeats the call nor waits after it, so that its caller may."""
    file, line = frame.f_code.co_filename, frame.f_lineno
    tree = _parsed("".join(linecache.getlines(file, frame.f_globals)))
    if tree is None or frame.f_code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>"):
        return None
    around = list(_nodes_around(tree, line))[::-1]
    scope = next(index for index, node in enumerate(around) if isinstance(node, _FUNCTIONS))
    statement = next((node for node in around if isinstance(node, ast.stmt)), tree)
    # Only the innermost loop counts: an outer one more often repeats a group than adds to it.
    for node in around[:scope]:
        if isinstance(node, (ast.For, ast.While, *_COMPREHENSIONS)):
            if any(map(_is_wait, ast.walk(node))):
                return _row_of_starts(around, file, line) or ALONE
            if isinstance(node, ast.While) or _may_wait_after(statement, node):
                raise Unknown
            loops = [node] if isinstance(node, ast.For) else node.generators
            return Group(math.prod(length_of(loop.iter, frame) for loop in loops), (file, line))
    function = around[scope]
    ends_here = function is tree or _may_wait_after(statement, function)
    return _row_of_starts(around, file, line) or (ALONE if ends_here else None)


@functools.lru_cache(maxsize=16)
def _parsed(source: str) -> ast.Module | None:
    try:
        return ast.parse(source) if source else None
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return None


def _nodes_around(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """`node` and those within it that span `line`, outermost first."""
    yield node
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", line + 1) <= line <= getattr(child, "end_lineno", 0):
            yield from _nodes_around(child, line)


def _row_of_starts(around: Sequence[ast.AST], file: str, line: int) -> Group | None:
    """The group in `first.start(); second.start()`."""
    for block in around:
        for are_starts, run in itertools.groupby(ast.iter_child_nodes(block), _is_start):
            lines = [getattr(statement, "lineno", 0) for statement in run]
            if are_starts and len(lines) > 1 and line in lines:
                return Group(len(lines), (file, lines[0]))
    return None


def _is_start(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="start"), args=[])):
            return True
    return False


def _may_wait_after(statement: ast.AST, block: ast.AST) -> bool:
    if isinstance(statement, ast.With) or any(map(_is_wait, ast.walk(statement))):
        return True
    for node in ast.walk(block):
        if getattr(node, "lineno", 0) > getattr(statement, "end_lineno", 0):
            match node:
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _HARMLESS:
                    continue
                case ast.Call() | ast.For() | ast.While() | ast.Await() | ast.Yield():
                    return True
    return False


def _is_wait(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(attr="join" | "get"), args=[]):
            return True
        case ast.Call(ast.Attribute(owner, attr="join"), args=[_]):
            return not isinstance(owner, ast.Constant)  # a timeout, unless it joins strings
        case ast.Call(ast.Attribute(attr=name)):
            return name in _WAITS
    return isinstance(node, ast.Await)
