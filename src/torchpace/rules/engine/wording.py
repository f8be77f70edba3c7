"""How rules put a finding together."""

from collections.abc import Iterable
from typing import Any

from torchpace.analysis.profile import Cost, Profile
from torchpace.boot.torch_private import COLLATE, DECORATORS
from torchpace.recording.schema import Frame
from torchpace.rules.engine.finding import Finding

_SMALLEST_PART = 0.05


def finding(
    summary: str,
    advice: str,
    share: float | None,
    at: Frame | None = None,
    *,
    explains: Iterable[str] = (),
    covers: Profile = Profile(),  # noqa: B008
    **more: Any,
) -> Finding:
    """Its rule's name is filled in later, from the name of the module."""
    return Finding(
        "",
        summary,
        advice,
        share,
        at.file if at else None,
        at.line if at else None,
        at.source if at else "",
        explains=frozenset(explains),
        covers=frozenset((line.file, line.line) for line in covers.by_line()),
        **more,
    )


def parts(groups: dict[str, Profile], whole_s: float) -> str:
    """Such as "RandomPerspective 48%, GaussianBlur 24%"."""
    shares = [(name, part.seconds / (whole_s or 1)) for name, part in list(groups.items())[:3]]
    return ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= _SMALLEST_PART)


def callee_name(cost: Cost) -> str | None:
    """What the user's line called: the first library class or function that is not plumbing."""
    for frame in cost.callees:
        owner, _, method = frame.function.replace(".<locals>", "").rpartition(".")
        name = owner.rpartition(".")[2] if method in ("forward", "__call__") else frame.function
        is_plumbing = (
            frame.file.startswith(("torch.utils.data", "torch.nn.modules.module", "torchpace"))
            or frame.file.startswith((DECORATORS, "accelerate", "lightning"))
            or frame.file.startswith("multiprocessing.process")
            or name in ("Compose", "RandomApply", "Sequential", "")
            or (frame.file.startswith("torchvision.datasets") and "loader" not in name)
        )
        if not is_plumbing and "<" not in name:
            return name
        if frame.file == COLLATE:
            return "collation"
    return None
