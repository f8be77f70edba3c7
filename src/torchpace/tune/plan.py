"""The plan file: which changes `run --plan` applies, and where they were measured. Only data."""

import contextlib
import difflib
import hashlib
import os
import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct, field

from torchpace.boot.settings import Settings
from torchpace.machine.cores import available_cores, read_setting
from torchpace.machine.gpus import GpuMeter
from torchpace.runner.command import Command
from torchpace.speedups.engine.registry import check_names

FORMAT = 1
DEFAULT_FILE = "torchpace.toml"
_LARGEST_BYTES = 1 << 20
Positive = Annotated[int, Meta(ge=1, le=1 << 24)]


class BadPlan(Exception):
    pass


class Table(Struct, omit_defaults=True):
    pass


class Measured(Table):
    """Digests, because a script's arguments may hold secrets."""

    script: str = ""
    script_digest: str = ""
    arguments_digest: str = ""
    machine: str = ""


class Threads(Table):
    count: Annotated[int, Meta(ge=1, le=4096)]


class Workers(Table):
    count: Annotated[int, Meta(ge=0, le=1024)]
    persistent: bool | None = None
    prefetch: Annotated[int, Meta(ge=1, le=1024)] | None = None
    pin_memory: bool | None = None
    dataset: str | None = None


class BatchedLoader(Table):
    dataset: str | None = None


class SampleCache(Table):
    megabytes: Positive
    dataset: str | None = None


class DebugModes(Table):
    off: list[Literal["anomaly", "tracemalloc", "profiler"]]


class Precision(Table):
    dtype: Literal["bf16", "fp16", "tf32"]


class BatchSize(Table):
    old: Positive = field(name="from")
    new: Positive = field(name="to")


class Plan(Table, rename="kebab"):
    format: int
    off: list[str] = []
    measured: Measured | None = None
    threads: Threads | None = None
    workers: Workers | None = None
    batched_loader: BatchedLoader | None = None
    sample_cache: SampleCache | None = None
    debug_modes: DebugModes | None = None
    channels_last: Table | None = None
    compile: Table | None = None
    precision: Precision | None = None
    flush_denormals: Table | None = None
    cudnn_autotune: Table | None = None
    batch_size: BatchSize | None = None

    @property
    def changes(self) -> dict[str, Any]:
        tables = msgspec.to_builtins(self)
        return {name: table for name, table in tables.items() if name not in ("format", "measured")}


def planned(changes: Mapping[str, Any], base: Settings | None = None) -> Settings:
    base = base or Settings(accelerate=True)
    tables = {name: setting for name, setting in changes.items() if name != "off"}
    return base._replace(off=(*base.off, *changes.get("off", ())), plan=tables)


def read_plan(path: Path) -> Plan:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise BadPlan(f"{path} is too large to be a plan.")
        data = path.read_bytes()
        # Windows' editors and its shell's `>` put a byte order mark first.
        is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
        tables = msgspec.toml.decode(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except FileNotFoundError as error:
        raise BadPlan(f"{path}: no such plan. `torchpace tune` writes one.") from error
    except OSError as error:
        raise BadPlan(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise BadPlan(f"{path} is not valid TOML: {error}.") from error
    version = tables.get("format")
    if type(version) is int and version != FORMAT:
        raise BadPlan(
            f"{path} is in plan format {version}, and this torchpace reads format {FORMAT}. "
            "Upgrade torchpace, or tune again."
        )
    try:
        _check_keys(tables, Plan, "")
        plan = msgspec.convert(tables, Plan)
        check_names(plan.off)
    except (ValueError, msgspec.ValidationError) as error:
        raise BadPlan(f"{path}: {str(error).replace('`$.', '`')}") from error
    return plan


def _check_keys(table: dict[str, Any], kind: type[Struct], where: str) -> None:
    known = {each.encode_name: each.type for each in msgspec.structs.fields(kind)}
    for key, value in table.items():
        if key not in known:
            nearest = difflib.get_close_matches(key.lower(), known, n=1, cutoff=0.5)
            others = f"It takes: {', '.join(known)}." if known else "It takes no keys."
            hint = f"Did you mean {nearest[0]}?" if nearest else others
            raise ValueError(f"There is no key {key!r}{where}. {hint}")
        inner = next(iter(get_args(known[key])), None)
        if isinstance(value, dict) and isinstance(inner, type) and issubclass(inner, Table):
            _check_keys(value, inner, f" in [{key}]")
        elif isinstance(value, str | list) and (choices := _choices(known[key])):
            for word in [value] if isinstance(value, str) else value:
                if word not in choices:
                    raise ValueError(f"{key}{where} takes {', '.join(choices)}; not {word!r}.")


def _choices(annotation: Any) -> list[str]:
    arguments = get_args(annotation)
    nested = [choice for each in arguments for choice in _choices(each)]
    return nested + [each for each in arguments if isinstance(each, str)]


def measured_on(command: Command) -> Measured:
    """The script is the first Python file among the command's words, or its `-m` module."""
    words = command.argv[1:]
    as_path = command.name.replace(".", os.sep)
    files = [word for word in words if Path(word).name == command.name]
    files += [f"{as_path}.py", os.path.join(as_path, "__main__.py"), command.argv[0]]
    script = next((file for file in files if os.path.isfile(file) and file != sys.executable), "")
    source = b""
    with contextlib.suppress(OSError):
        source = Path(script).read_bytes().replace(b"\r\n", b"\n")
    arguments = "\0".join(word for word in words if word != script)
    return Measured(command.name, _digest(source), _digest(os.fsencode(arguments)), _machine())


def differences(then: Measured | None, now: Measured) -> list[str]:
    if then is None:
        return []
    found = []
    if then.script and then.script != now.script:
        found.append(f"it was measured on {then.script}, not {now.script}")
    else:
        if then.script_digest not in ("", now.script_digest):
            found.append(f"{now.script} has been edited since it was measured")
        if then.arguments_digest not in ("", now.arguments_digest):
            found.append("it was measured with other arguments")
    if then.machine not in ("", now.machine):
        found.append(f"it was measured on another machine ({then.machine}; this is {now.machine})")
    return found


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", read_setting(Path("/proc/cpuinfo")))
    processor = model[1] if model else platform.processor() or platform.machine()
    return ", ".join([processor, f"{available_cores()} CPUs", *_gpu_names(), platform.system()])


def _gpu_names() -> list[str]:
    names = GpuMeter().names()
    return [f"{names.count(name)} x {name}" for name in sorted(set(names))]
