"""Writes a plan, with the evidence for each change in a comment."""

import itertools
import json
import textwrap
from pathlib import Path
from typing import Any

import msgspec

from torchpace.analysis.units import printable
from torchpace.report.tuning_text import evidence, headline
from torchpace.tune.plan import FORMAT, Measured
from torchpace.tune.results import Tuning


def plan_text(tuning: Tuning, measured: Measured) -> str:
    lines = _comment(f"For `torchpace run --plan`. {' '.join(headline(tuning))}")
    lines.append(f"format = {FORMAT}")
    for kept in sorted(tuning.kept, key=lambda kept: kept.name != "off"):  # keys before tables
        lines += ["", *_comment(f"{kept.title}: {evidence(kept)}. {kept.note}")]
        is_key = kept.name == "off"
        lines += _table("", {"off": kept.setting}) if is_key else _table(kept.name, kept.setting)
    return "\n".join([*lines, "", *_table("measured", msgspec.to_builtins(measured)), ""])


def save(path: Path, text: str) -> Path | None:
    """Gives the new name of the plan that was there, which its owner may have edited."""
    earlier = None
    if path.exists() and path.stat().st_size and path.read_bytes() != text.encode():
        names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
        earlier = next(name for name in names if not name.exists())
        earlier.write_bytes(path.read_bytes())
    path.write_bytes(text.encode())
    return earlier


def _comment(text: str) -> list[str]:
    return textwrap.wrap(printable(text), 100, initial_indent="# ", subsequent_indent="# ")


def _table(name: str, values: dict[str, Any]) -> list[str]:
    """JSON spells numbers, booleans, printable strings and lists of them as TOML does."""
    cleaned = {key: printable(v) if isinstance(v, str) else v for key, v in values.items()}
    rows = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in cleaned.items()]
    return [f"[{name}]", *rows] if name else rows
