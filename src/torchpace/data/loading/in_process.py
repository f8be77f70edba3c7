"""An epoch without workers: torch's own iterator, with our fetcher."""

import copy
from typing import Any

from torch.utils import data
from torch.utils.data import dataloader

from torchpace.boot import torch_private
from torchpace.data.loading.fetcher import Fetcher, is_stream

_Base = torch_private.BaseLoaderIterator


class InProcessIterator(torch_private.InProcessLoaderIterator):
    def __init__(self, loader: data.DataLoader) -> None:
        if loader.num_workers:  # "auto", with nothing for workers to do
            loader = copy.copy(loader)
            loader.num_workers = 0
        super().__init__(loader)
        self._is_stream = is_stream(self._dataset)
        if not self._is_stream:
            self._dataset_fetcher = Fetcher(self._dataset, self._auto_collation, self._collate_fn)

    def __next__(self) -> Any:
        # torch's opens a profiler range, which costs as much as a small batch.
        is_watched = _Base.__next__.__code__.co_filename != dataloader.__file__
        if is_watched or self._is_stream or torch_private.is_profiler_enabled():
            return super().__next__()
        batch = self._next_data()
        self._num_yielded += 1
        return batch
