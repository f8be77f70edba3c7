"""A dataset as its loader's fetcher sees it under `sample-cache`."""

import copy
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from torchpace.data.fetching.folders import is_image_folder
from torchpace.data.fetching.gather import SUBSET, getter_of
from torchpace.data.loading.reach import Reach
from torchpace.data.loading.snapshot import Snapshot
from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.tune.applying.draws import generator_states
from torchpace.tune.applying.loaders import require_planned_dataset
from torchpace.tune.applying.sample_store import NotStorable, SampleStore, pack, unpack
from torchpace.vision.transforms import torchvision_name

_FIRST, _THEN_ONE_IN = 32, 64  # the hits that are made again and compared
_DETERMINISTIC = ("Resize", "CenterCrop", "Grayscale", "RGB", "Pad")


class Caches:
    def __init__(self, speedup: Speedup) -> None:
        self._speedup = speedup
        self._by_loader: weakref.WeakKeyDictionary[Any, Cached] = weakref.WeakKeyDictionary()

    def of(self, dataset: Any) -> "Cached | None":
        return next((each for each in self._by_loader.values() if each.dataset is dataset), None)

    def begin_pass(self, loader: Any) -> None:
        require_planned_dataset(self._speedup, loader.dataset)
        cached = self._by_loader.get(loader)
        if cached and cached.store.is_open and cached.snapshot.changed():
            self._by_loader.pop(loader).store.close()
        if loader not in self._by_loader:
            free = (self._speedup.setting["megabytes"] << 20) - sum(
                each.store.used_bytes for each in self._by_loader.values()
            )
            self._by_loader[loader] = Cached(loader.dataset, max(free, 0), self._speedup)


class Cached:
    def __init__(self, dataset: Any, capacity_bytes: int, speedup: Speedup) -> None:
        self.dataset, self._speedup = dataset, speedup
        self._subsets = []
        while getter_of(dataset) == SUBSET:
            self._subsets.append(dataset)
            dataset = dataset.dataset
        if not getter_of(dataset) or not hasattr(dataset, "__len__"):
            raise Unsupported("a dataset with __getitems__, or without a length")
        reach = Reach(dataset)
        if reach.generators:
            raise Unsupported("the dataset holds a random generator")
        self.snapshot = Snapshot(reach)
        self._whole, self._length = dataset, len(dataset)
        self._make, self._finish = _split(dataset)
        self.store = SampleStore(self._length, capacity_bytes)

    def __getitem__(self, key: Any) -> Any:
        for subset in self._subsets:
            key = subset.indices[key]
        is_index = isinstance(key, int | np.integer) and 0 <= key < self._length
        if not is_index or not self.store.is_open:
            return self._whole[key]
        kept = self.store.get(key)
        if kept is not None and (hits := self.store.count_hit()) > _FIRST and hits % _THEN_ONE_IN:
            return self._finish(unpack(kept))
        if kept is None and not self.store.has_room:
            return self._whole[key]
        before = generator_states()
        made = self._make(key)
        try:
            if before != generator_states():
                raise NotStorable("making a sample draws random numbers")
            if kept is None:
                self.store.put(key, pack(made))
            elif kept != pack(made):
                raise NotStorable("a sample came out differently the second time")
        except (NotStorable, ValueError) as reason:  # the second is pickle's, for a cycle
            self.store.close()
            self._speedup.fell_back(str(reason))
        return self._finish(made)


def _split(dataset: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """The part of making a sample that may be kept, and the part that follows it."""
    if not is_image_folder(dataset) or not _is_compose(dataset.transform):
        return dataset.__getitem__, lambda sample: sample
    steps = dataset.transform.transforms
    first = list(itertools.takewhile(lambda step: torchvision_name(step) in _DETERMINISTIC, steps))
    rest = copy.copy(dataset.transform)
    rest.transforms = steps[len(first) :]

    def make(index: int) -> Any:
        path, label = dataset.samples[index]
        image = dataset.loader(path)
        for step in first:
            image = step(image)
        return image, label

    def finish(kept: Any) -> Any:
        image, label = kept
        image = rest(image) if rest.transforms else image
        return image, dataset.target_transform(label) if dataset.target_transform else label

    return make, finish


def _is_compose(transform: Any) -> bool:
    return torchvision_name(transform) == type(transform).__name__ == "Compose"
