"""A compiled module as it is kept on disk: a checksum, what it offers, and its machine code."""

import hashlib
import json
from pathlib import Path
from typing import NamedTuple

_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Export(NamedTuple):
    name: str
    result: str  # the name of a ctypes type, or empty
    parameters: list[str]
    has_tuples: bool


class Override(NamedTuple):
    name: str
    symbol: str

    @property
    def stock_variable(self) -> str:
        return f"stock.{self.name}"

    @property
    def calls_variable(self) -> str:
        return f"calls.{self.name}"


class CompiledModule(NamedTuple):
    exports: list[Export]
    overrides: list[Override]
    variables: list[str]
    code: bytes  # an object file

    def to_bytes(self) -> bytes:
        contents = json.dumps(self[:-1]).encode() + b"\n" + self.code
        return hashlib.sha256(contents).digest() + contents


def parse_module(data: bytes) -> CompiledModule | None:
    """None if it is damaged."""
    checksum, contents = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
    if hashlib.sha256(contents).digest() != checksum:
        return None
    header, code = contents.split(b"\n", 1)
    exports, overrides, variables = json.loads(header)
    return CompiledModule(
        [Export(*row) for row in exports], [Override(*row) for row in overrides], variables, code
    )


def read_module(path: Path) -> CompiledModule | None:
    """None if it is missing or damaged."""
    try:
        return parse_module(path.read_bytes())
    except OSError:
        return None
