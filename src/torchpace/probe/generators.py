"""Notes the first state of each NumPy generator that a worker draws from without seeding it."""

from __future__ import annotations

import hashlib
import sys
from typing import Any

from torch.utils.data import get_worker_info

from torchpace.probe.loaders import Loaders
from torchpace.probe.recorder import Recorder
from torchpace.recording import notes

_WORDS_AT_ONCE = 1 << 18
_MOST_WORDS = 1 << 25  # more than a worker draws between two looks


class Generators:
    def __init__(self, recorder: Recorder, loaders: Loaders) -> None:
        self._recorder = recorder
        self._undrawn: list[tuple[Any, dict[str, Any]]] = []
        follow = recorder.guarded(self._follow, "generators")
        check = recorder.guarded(self._check, "generators")
        recorder.on_fork.append(follow)
        loaders.on_first_fetch.append(follow)
        recorder.chores.append(check)
        recorder.on_flush.append(check)

    def _follow(self, dataset: Any = None) -> None:
        """In a loader's worker this runs again at the first fetch, after all seeding."""
        random = sys.modules.get("numpy.random")
        if random is None:
            return
        candidates = [random.mtrand._rand, *vars(sys.modules["__main__"]).values()]
        owners = [dataset]
        for _ in range(3):
            owners = [
                value
                for owner in owners[:64]
                if type(owner).__dictoffset__ and not issubclass(type(owner), type)
                for value in vars(owner).values()
            ]
            candidates += owners
        kinds = (random.Generator, random.RandomState)
        found = {id(value): value._bit_generator for value in candidates if type(value) in kinds}
        self._undrawn = [(bits, bits.state) for bits in found.values()]

    def _check(self) -> None:
        if get_worker_info() and not self._recorder.is_loader_worker:
            return  # it has not fetched yet
        for entry in list(self._undrawn):
            bits, first = entry
            now = bits.state
            if _digest(now) != _digest(first):
                self._undrawn = [other for other in self._undrawn if other is not entry]
                # Only the Mersenne Twister is seeded in place, and a loader's workers are seeded.
                may_be_seeded = "key" in first["state"] and not self._recorder.is_loader_worker
                if not may_be_seeded or _leads_to(type(bits), first, now):
                    self._recorder.note(notes.DREW_FROM, text=_digest(first))


def _leads_to(kind: type, first: dict[str, Any], later: dict[str, Any]) -> bool:
    """Whether drawing alone takes a generator from one state to the other."""
    earlier, current = kind(0), kind(0)
    earlier.state, current.state = first, later
    wanted = current.random_raw(4).tolist()
    for _ in range(_MOST_WORDS // _WORDS_AT_ONCE):
        words = earlier.random_raw(_WORDS_AT_ONCE)
        if any(words[at : at + 4].tolist() == wanted for at in (words == wanted[0]).nonzero()[0]):
            return True
    return False


def _digest(state: dict[str, Any]) -> str:
    parts = [
        part.tobytes() if hasattr(part, "tobytes") else part for part in state["state"].values()
    ]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
