"""ColorJitter's changes as one call, so that the kernel can take them in one pass."""

import sys
from collections.abc import Sequence
from typing import Any

NAMES = ("adjust_brightness", "adjust_contrast", "adjust_saturation", "adjust_hue")


def adjust_in_turn(image: Any, changes: Sequence[tuple[str, float]], is_v2: bool) -> Any:
    functional = sys.modules[f"torchvision.transforms{'.v2' * is_v2}.functional"]
    for name, factor in changes:
        image = getattr(functional, name)(image, factor)
    return image
