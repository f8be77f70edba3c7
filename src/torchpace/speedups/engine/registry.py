"""Which speed-ups exist, and their classes. Imports none of them, so it needs no torch."""

import difflib
import enum
import pkgutil
from collections.abc import Iterable

import torchpace.speedups


class Exactness(enum.Enum):
    IDENTICAL = "identical"
    ROUNDING = "rounding"
    CHANGES_TRAINING = "changes-training"


def speedup_modules() -> dict[str, str]:
    """Each speed-up's name, as users type it, with its module."""
    return {
        found.name.replace("_", "-"): f"torchpace.speedups.{found.name}"
        for found in pkgutil.iter_modules(torchpace.speedups.__path__)
        if not found.ispkg
    }


def check_names(names: Iterable[str]) -> None:
    known = list(speedup_modules())
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"There are: {', '.join(known)}."
            raise ValueError(f"There is no speed-up named {name!r}. {hint}")
