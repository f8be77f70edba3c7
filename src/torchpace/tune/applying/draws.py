"""Tells whether some code drew from a global random generator."""

from __future__ import annotations

import random
import sys
from typing import Any

import torch


def generator_states() -> tuple[Any, ...]:
    states = torch.default_generator.get_state().numpy().tobytes(), random.getstate()
    if "numpy.random" not in sys.modules:
        return states
    bits = sys.modules["numpy.random"].get_state()
    return (*states, bits[1].tobytes(), bits[2:])
