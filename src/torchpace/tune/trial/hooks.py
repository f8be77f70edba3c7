"""Connects the meter to torch. Far lighter than the probe, since trials are compared by time."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import weakref
from collections import UserDict
from multiprocessing.process import BaseProcess
from typing import Any, Callable

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, dataloader
from torch.utils.data._utils import fetch

from torchpace.boot.training import Cycle
from torchpace.recording.schema import BACKWARD, BATCH, MODEL_CALL, OPTIMIZER
from torchpace.tune.applying.draws import generator_states
from torchpace.tune.trial.records import TrialConfig
from torchpace.tune.trial.timer import StepTimer

_is_compiling = torch.compiler.is_compiling
_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)


def install(config: TrialConfig) -> StepTimer:
    timer = StepTimer(config)
    _watch_loaders(timer)
    _watch_first_fetch(timer)
    _watch_first_model(timer)
    _watch_learning(timer)
    if config.nudge:
        _nudge_first_weights(config.nudge)

    @_around(BaseProcess, "_bootstrap")  # a forked child skips atexit
    def work(stock: Any, *args: Any, **kwargs: Any) -> Any:
        code = stock(*args, **kwargs)
        timer.flush()
        return code

    atexit.register(timer.flush)
    return timer


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    def patch(wrapper: Callable[..., Any]) -> None:
        stock = getattr(owner, name)
        patched = functools.wraps(stock)(lambda *args, **kwargs: wrapper(stock, *args, **kwargs))
        setattr(owner, name, patched)

    return patch


def _watch_loaders(timer: StepTimer) -> None:
    batch_size: int | None = None

    @_around(DataLoader, "__iter__")
    def begin_pass(stock: Any, loader: Any) -> Any:
        nonlocal batch_size
        timer.barrier.pass_through()
        began = timer.now()
        iterator = stock(loader)
        timer.began_pass(timer.now() - began)
        metadata = timer.metadata
        metadata.dataset = type(loader.dataset).__name__
        metadata.workers = int(getattr(iterator, "_num_workers", 0))
        metadata.pins = bool(getattr(iterator, "_pin_memory", loader.pin_memory))
        metadata.is_stream = isinstance(loader.dataset, IterableDataset)
        metadata.batch_size, metadata.epoch_steps = loader.batch_size, None
        forks = isinstance(iterator, dataloader._MultiProcessingDataLoaderIter)
        metadata.restarts_workers = forks and not loader.persistent_workers
        if not metadata.is_stream:
            with contextlib.suppress(TypeError, NotImplementedError):
                metadata.epoch_steps = len(loader)
        batch_size = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        return iterator

    @_around(dataloader._BaseDataLoaderIter, "__next__")
    def next_batch(stock: Any, iterator: Any) -> Any:
        began = timer.now()
        try:
            batch = stock(iterator)
        except StopIteration:
            timer.ended_pass(timer.now() - began)
            raise
        timer.got_batch(_rows(batch, batch_size), timer.now() - began)
        timer.mark(BATCH)
        return batch


def _watch_first_fetch(timer: StepTimer) -> None:
    seen: weakref.WeakSet[Any] = weakref.WeakSet()

    @_around(fetch._MapDatasetFetcher, "fetch")
    def fetch_batch(stock: Any, fetcher: Any, keys: Any) -> Any:
        if fetcher in seen:
            return stock(fetcher, keys)
        seen.add(fetcher)
        before = generator_states()
        batch = stock(fetcher, keys)
        timer.metadata.has_random_samples = before != generator_states()
        return batch


def _rows(batch: Any, batch_size: int | None) -> int:
    """The batch size, or less for a short last batch."""
    while isinstance(batch, (list, tuple, dict, UserDict)) and batch:
        batch = next(iter(batch.values() if hasattr(batch, "values") else batch))
    shape = batch.shape if isinstance(batch, torch.Tensor) else ()
    if type(batch_size) is not int:
        return shape[0] if shape else 1
    return batch_size if not shape or batch_size in shape[:2] else min(shape[0], batch_size)


def _watch_first_model(timer: StepTimer) -> None:
    """Its call ends start-up, and marks steps in a script that has no better sign of them."""
    model = None

    def before_call(module: nn.Module, _inputs: Any) -> None:
        nonlocal model
        if _is_compiling():
            return
        if model is None and (weight := next(module.parameters(), None)) is not None:
            model, metadata = module, timer.metadata
            metadata.device = weight.device.type
            metadata.has_convolutions = any(isinstance(m, _CONVOLUTIONS) for m in module.modules())
            in_autocast = torch.is_autocast_enabled() or torch.is_autocast_enabled("cpu")
            metadata.is_mixed_precision = in_autocast or weight.dtype is not torch.float32
            timer.barrier.pass_through()
        if module is model:
            timer.mark(MODEL_CALL)
            if timer.source > MODEL_CALL:
                handle.remove()

    @_around(torch, "compile")  # a compiled model's call is out of the hook's sight
    def compile_after_start_up(stock: Any, *args: Any, **kwargs: Any) -> Any:
        timer.barrier.pass_through()
        return stock(*args, **kwargs)

    handle = nn.modules.module.register_module_forward_pre_hook(before_call)


def _watch_learning(timer: StepTimer) -> None:
    optimizers, depth = Cycle(), 0

    @_around(torch.autograd, "backward")
    def backward(stock: Any, tensors: Any, *args: Any, **kwargs: Any) -> None:
        nonlocal depth
        depth += 1  # reentrant checkpointing calls it again
        try:
            stock(tensors, *args, **kwargs)
        finally:
            depth -= 1
        if not depth and not _is_compiling():
            loss = tensors if isinstance(tensors, torch.Tensor) else next(iter(tensors), None)
            if isinstance(loss, torch.Tensor) and loss.numel() == 1:
                timer.metadata.device = loss.device.type
                timer.got_loss(loss)
            timer.mark(BACKWARD)

    def stepped(optimizer: Any, *_: Any) -> None:
        if not _is_compiling() and optimizers.begins_with(id(optimizer)):
            if not timer.metadata.optimizer:
                rate = optimizer.param_groups[0].get("lr")
                timer.metadata.optimizer = type(optimizer).__name__
                timer.metadata.learning_rate = None if rate is None else float(rate)
            timer.mark(OPTIMIZER)

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(stepped)


def _nudge_first_weights(seed: int) -> None:
    """By one ulp, up or down: what rounding alone does to this script's loss shows from that."""
    generator = torch.Generator().manual_seed(seed)

    @_around(torch.optim.Optimizer, "add_param_group")
    def add_group(stock: Any, optimizer: Any, group: Any) -> None:
        stock(optimizer, group)
        for weight in optimizer.param_groups[-1]["params"]:
            if type(weight) in (nn.Parameter, torch.Tensor) and weight.is_floating_point():
                is_up = torch.rand(weight.shape, generator=generator, device="cpu") < 0.5
                toward = torch.where(is_up, torch.inf, -torch.inf).to(weight)
                # Zeros stay: their neighbours are denormal, and slow.
                weight.data.copy_(weight.data.nextafter(toward).where(weight.data != 0, 0))
