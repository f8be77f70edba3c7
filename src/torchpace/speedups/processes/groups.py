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
from collections.abc import Iterator
from types import FrameType

import torchpace
from torchpace.speedups.engine.fallback import Unsupported
from torchpace.speedups.processes.lengths import UNKNOWN, length_of

_WAITS = {"wait", "result", "communicate", "recv", "is_alive", "poll", "terminate", "kill"}
# After any other call, the process just started may have been waited for.
_HARMLESS = {
    *("append", "add", "insert", "setdefault", "update", "len", "str", "int", "format"),
    *("print", "info", "debug", "write", "flush", "sleep"),
    *("Process", "Pipe", "Queue", "start", "close", "put", "send"),
}
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
_OUR_HOOKS = tuple(
    os.path.join(*torchpace.__path__, part) for part in ("speedups", "boot", "probe")
)
# Loader workers take one thread each, and managers compute nothing.
_NOT_COUNTED = ("torch.utils.data.", "multiprocessing.managers", "torchpace.")
_CALLERS_READ = 5


def size_of_group() -> int:
    """Raises `Unsupported` for a loop that cannot be read without running the user's code."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    callers = (frame for frame in frames if not frame.f_code.co_filename.startswith(_OUR_HOOKS))
    for frame in itertools.islice(callers, _CALLERS_READ):
        if size := _size_in_library(frame) or _size_in_source(frame):
            return size
    return 1


def _size_in_library(frame: FrameType) -> int | None:
    module = frame.f_globals.get("__name__", "")
    if (module, frame.f_code.co_name) == ("multiprocessing.pool", "_repopulate_pool_static"):
        return frame.f_locals["processes"]
    if module == "concurrent.futures.process":
        return frame.f_locals["self"]._max_workers
    return 1 if module.startswith(_NOT_COUNTED) else None


def _size_in_source(frame: FrameType) -> int | None:
    """None if this frame neither repeats the call nor waits after it, so that its caller may."""
    tree = _parsed("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    if tree is None or frame.f_code.co_name in ("<listcomp>", "<setcomp>", "<dictcomp>"):
        return None
    around = list(_nodes_around(tree, frame.f_lineno))[::-1]
    statement = next((node for node in around if isinstance(node, ast.stmt)), tree)
    # Only the innermost loop counts: an outer one more often repeats a group than adds to it.
    block = next(node for node in around if isinstance(node, _LOOPS + _FUNCTIONS))
    if isinstance(block, _LOOPS) and not _has_wait(block):
        if isinstance(block, ast.While) or _may_wait_after(statement, block):
            raise Unsupported(UNKNOWN)
        loops = [block] if isinstance(block, ast.For) else block.generators
        return math.prod(length_of(loop.iter, frame) for loop in loops)
    if (starts := _starts_in_a_row(statement, block)) > 1:
        return starts
    is_helper = not isinstance(block, (*_LOOPS, ast.Module))
    return None if is_helper and not _may_wait_after(statement, block) else 1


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


def _starts_in_a_row(statement: ast.AST, block: ast.AST) -> int:
    """2 for either of `first.start(); second.start()`."""
    for parent in ast.walk(block):
        for are_starts, run in itertools.groupby(ast.iter_child_nodes(parent), _is_start):
            if are_starts and statement in (row := list(run)):
                return len(row)
    return 0


def _is_start(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Attribute(attr="start"), args=[])):
            return True
    return False


def _may_wait_after(statement: ast.AST, block: ast.AST) -> bool:
    if isinstance(statement, ast.With) or _has_wait(statement):
        return True
    for node in ast.walk(block):
        if getattr(node, "lineno", 0) > getattr(statement, "end_lineno", 0):
            match node:
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _HARMLESS:
                    continue
                case ast.Call() | ast.For() | ast.While() | ast.Await() | ast.Yield():
                    return True
    return False


def _has_wait(block: ast.AST) -> bool:
    return any(map(_is_wait, ast.walk(block)))


def _is_wait(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Attribute(attr="join" | "get"), args=[]):
            return True
        case ast.Call(ast.Attribute(owner, attr="join"), args=[_]):
            return not isinstance(owner, ast.Constant)  # a timeout, unless it joins strings
        case ast.Call(ast.Attribute(attr=name)):
            return name in _WAITS
    return isinstance(node, ast.Await)
