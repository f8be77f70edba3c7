"""`torchpace.DataLoader`: torch's loader, with whole-batch reading and workers that last."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar, get_args

from torch.utils import data
from torch.utils.data.dataloader import _BaseDataLoaderIter

from torchpace.boot.imports import when_imported
from torchpace.data.loading.autoscaler import cores_for_loading
from torchpace.data.loading.collation import Collation, Workers
from torchpace.data.loading.iterator import Epoch, Unset

Sample = TypeVar("Sample", covariant=True)
_UNSET = Unset(0)


class DataLoader(data.DataLoader[Sample]):
    """Takes all the arguments of `torch.utils.data.DataLoader`, and two more.

    `workers` says where batches are made. "auto" puts compiled work on threads and other code in
    processes, and measures how many it needs unless `num_workers` is given. "threads" is a promise
    that the dataset's code is thread-safe.

    `batch_transform` is applied to the images of each batch. A torchvision transform runs through
    `torchpace.batched`, with separate draws for each image; any other callable gets the tensor.

    The order of samples is torch's. Random transforms draw from a stream that is seeded for each
    batch, so they differ from torch's, but do not depend on the number of workers.
    """

    collate_fn: Collation

    def __init__(
        self,
        dataset: data.Dataset[Sample],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: data.Sampler | Iterable | None = None,
        batch_sampler: data.Sampler[list] | Iterable[list] | None = None,
        num_workers: int = _UNSET,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        workers: Workers = "auto",
        batch_transform: Any = None,
    ) -> None:
        if isinstance(collate_fn, Collation):  # a framework is rebuilding one of ours
            workers = collate_fn.workers if workers == "auto" else workers
            if batch_transform is None:
                batch_transform = collate_fn.batch_transform
            collate_fn = collate_fn.collate_fn
        if collate_fn is None:
            in_batches = batch_size is not None or batch_sampler is not None
            collate_fn = data.default_collate if in_batches else data.default_convert
        _check(dataset, workers, batch_transform)
        if isinstance(num_workers, Unset) and workers != "auto" and not _is_stream(dataset):
            num_workers = cores_for_loading()
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=Collation(collate_fn, batch_transform, workers),
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )

    @property
    def workers(self) -> Workers:
        return self.collate_fn.workers

    @property
    def batch_transform(self) -> Any:
        return self.collate_fn.batch_transform

    @batch_transform.setter
    def batch_transform(self, transform: Any) -> None:
        _check(self.dataset, self.workers, transform)
        self.collate_fn = dataclasses.replace(self.collate_fn, batch_transform=transform)

    @property
    def plan(self) -> str:
        """Where batches are being made, such as "2 processes", and why if that was forced."""
        if _is_stream(self.dataset):
            return "torch's own iterator"
        rest = vars(self).get("_torchpace_rest")
        return str(rest and rest.latest() or "not started")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "collate_fn" and not isinstance(value, Collation):
            value = dataclasses.replace(self.collate_fn, collate_fn=value)
        super().__setattr__(name, value)

    def _get_iterator(self) -> _BaseDataLoaderIter:
        return super()._get_iterator() if _is_stream(self.dataset) else Epoch(self)


def _is_stream(dataset: Any) -> bool:
    """These shard themselves by worker, so what they yield rests on torch's own scheme."""
    return isinstance(dataset, data.IterableDataset | data.MapDataPipe)


def _check(dataset: Any, workers: Any, batch_transform: Any) -> None:
    if workers not in get_args(Workers):
        raise ValueError(
            f'workers must be "auto", "threads" or "processes", not {workers!r}. '
            "A count goes in num_workers."
        )
    if workers == "threads" and _is_stream(dataset):
        raise ValueError('workers="threads" needs a dataset with __getitem__; this one is a stream')
    if not (batch_transform is None or callable(batch_transform) or type(batch_transform) is list):
        raise TypeError(f"batch_transform must be callable, not {type(batch_transform).__name__}")


def _serve_rebuilt_loaders(_: ModuleType) -> None:
    """accelerate swaps every loader for a plain one. Ours is still known by its `collate_fn`."""
    stock = data.DataLoader._get_iterator

    @functools.wraps(stock)
    def get_iterator(self: data.DataLoader) -> _BaseDataLoaderIter:
        is_ours = isinstance(self.collate_fn, Collation) and not _is_stream(self.dataset)
        return Epoch(self) if is_ours else stock(self)

    data.DataLoader._get_iterator = get_iterator  # type: ignore[method-assign]


when_imported("accelerate", _serve_rebuilt_loaders)
