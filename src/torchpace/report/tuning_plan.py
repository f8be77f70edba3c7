"""The text of a plan, with the evidence for each change in a comment."""

import textwrap

import msgspec
import tomlkit

from torchpace.analysis.units import printable
from torchpace.report.tuning_text import evidence, headline
from torchpace.tune.plan import FORMAT, Measured
from torchpace.tune.results import Tuning


def plan_text(tuning: Tuning, measured: Measured) -> str:
    blocks = [_block(f"For `torchpace run --plan`. {' '.join(headline(tuning))}", "format", FORMAT)]
    for kept in tuning.kept:
        blocks.append(
            _block(f"{kept.title}: {evidence(kept)}. {kept.note}", kept.name, kept.setting)
        )
    names = {key: printable(text) for key, text in msgspec.structs.asdict(measured).items()}
    return "\n".join([*blocks, _block("", "measured", names)])


def _block(comment: str, key: str, value: object) -> str:
    lines = textwrap.wrap(printable(comment), 100, initial_indent="# ", subsequent_indent="# ")
    return "\n".join([*lines, tomlkit.dumps({key: value})])
