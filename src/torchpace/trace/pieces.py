"""Cut a trace file into pieces of whole events, without holding it in memory or parsing it."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from zlib_ng import zlib_ng

from torchpace.trace.problem import TraceError

MAX_UNPACKED_BYTES = 16 * 10**9
BLOCK_BYTES = 1 << 19
GZIP_WINDOW = 16 + zlib_ng.MAX_WBITS
MAX_BYTES_WITHOUT_EVENTS = 64 << 20
BYTES_TO_JUDGE_PACKING = 32 << 20

EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[|\A\s*\[(?=\s*[{\]])')
EVENTS_END = re.compile(rb'(?:\}|\A)(\s*,?\s*)\]\s*(?:,\s*"|\}|\Z)')
# A quote inside a string is escaped, so this cannot match there.
BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*(\{)\s*"\w+"\s*:')


class Piece(NamedTuple):
    parts: list[bytes | memoryview]
    share_read: float  # of the file, once this piece is done
    metadata: bytes = b""  # the last piece carries the text before and after the events
    truncated: bool = False

    def as_array(self) -> bytes:
        return b"".join([b"[", *self.parts, b"]"])


def pieces(path: Path) -> Iterator[Piece]:
    blocks = _blocks(path)
    head = b""
    for block, share_read in blocks:  # noqa: B007
        head += block
        if begin := EVENTS_BEGIN.search(head, max(len(head) - len(block) - 64, 0)):
            break
        if len(head) > MAX_BYTES_WITHOUT_EVENTS:
            break
    if not head.strip():
        raise TraceError("is empty")
    if not begin:
        raise TraceError('is not a profiler trace: it has no "traceEvents" list')

    held: list[bytes | memoryview] = []
    for block, share in itertools.chain([(head[begin.end() :], share_read)], blocks):
        if cut := _last_cut(block):
            yield Piece([*held, memoryview(block)[: cut.start() + 1]], share)
            held = [block[cut.start(1) :]]
        else:
            held.append(block)
            if sum(map(len, held)) > MAX_BYTES_WITHOUT_EVENTS:
                raise TraceError("is damaged: 64 MB of its event list hold no event")

    rest = b"".join(held)
    metadata = head[: begin.start()]
    if end := EVENTS_END.search(rest, max(rest.rfind(b'"ph"'), 0)):
        yield Piece([rest[: end.start(1)]], 1.0, metadata + rest[end.end(1) :])
    else:
        rest = rest.rstrip(b", \t\r\n\0")
        is_whole = rest.endswith(b"}") and rest.count(b"{") == rest.count(b"}")
        cut = _last_cut(rest)
        whole = rest if is_whole else rest[: cut.start() + 1] if cut else b""
        yield Piece([whole], 1.0, metadata, truncated=True)


def opening(path: Path) -> bytes:
    """The first block of a file's text."""
    return next(_blocks(path), (b"", 0))[0]


def _last_cut(block: bytes) -> re.Match[bytes] | None:
    """The gap before the last event. Every event has a "ph", and trailing metadata has none."""
    position = block.rfind(b'"ph"')
    while position > 0 and (position := block.rfind(b"}", 0, position)) >= 0:
        if gap := BETWEEN_EVENTS.match(block, position):
            return gap
    return None


def _blocks(path: Path) -> Iterator[tuple[bytes, float]]:
    """The file's text as UTF-8, each block with the share of the file read so far."""
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(b"\x1f\x8b")
            _check_size(size)
            unpacked = 0
            plain = iter(lambda: file.read(BLOCK_BYTES), b"")
            for block in _as_utf8(_unpack(file) if is_packed else plain):
                unpacked += len(block)
                share_read = file.tell() / max(size, 1)
                # gzip records a size only modulo 4 GB, so judge by how well the start packed.
                if is_packed and unpacked > BYTES_TO_JUDGE_PACKING:
                    _check_size(max(unpacked, unpacked / share_read / 1.25))
                yield block, share_read
    except OSError as error:
        raise TraceError(f"cannot be read: {error.strerror or error}") from error


def _unpack(file: BinaryIO) -> Iterator[bytes]:
    """Blocks up to the end, or up to the damage; the events then show as cut short."""
    stream = zlib_ng.decompressobj(GZIP_WINDOW)
    packed, is_started = b"", False
    with contextlib.suppress(zlib_ng.error):  # type: ignore[arg-type]
        while packed := packed or file.read(BLOCK_BYTES // 8):
            if block := stream.decompress(packed, BLOCK_BYTES):
                is_started = True
                yield block
            packed = stream.unconsumed_tail
            if stream.eof:  # another member may follow
                packed, stream = stream.unused_data, zlib_ng.decompressobj(GZIP_WINDOW)
        yield stream.flush()
    if not is_started:
        raise TraceError("is a gzip file that is empty or damaged")


def _as_utf8(blocks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(blocks, b"")
    encoding = json.detect_encoding(first)
    blocks = itertools.chain([first], blocks)
    if encoding == "utf-8":
        return blocks
    return (text.encode() for text in codecs.iterdecode(blocks, encoding, "replace"))


def _check_size(unpacked_bytes: float) -> None:
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise TraceError(
            f"is over the limit of {MAX_UNPACKED_BYTES / 1e9:g} GB unpacked; "
            "profile fewer steps, or without with_stack"
        )
