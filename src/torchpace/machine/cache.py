"""Where we keep what is worked out once for each installation."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    if moved_to := os.environ.get("NUMBA_CACHE_DIR"):
        return Path(moved_to, "torchpace").absolute()
    return platformdirs.user_cache_path("torchpace", appauthor=False)
