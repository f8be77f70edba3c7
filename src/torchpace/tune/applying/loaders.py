"""Changes the arguments with which a script makes its loaders."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from torchpace.speedups.engine.fallback import Speedup, Unsupported


def edit_arguments(speedup: Speedup, edit: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """`edit` gets all of a new loader's arguments by name, and gives those to change."""
    stock = DataLoader.__init__
    signature, guarded_edit = inspect.signature(stock), speedup.guarded(edit)

    @functools.wraps(stock)
    def new_loader(self: DataLoader, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs).arguments
        del given["self"]
        defaults = {name: each.default for name, each in signature.parameters.items()}
        stock(self, **given | (guarded_edit(defaults | given) or {}))

    speedup.assign(DataLoader, "__init__", new_loader)


def require_planned_dataset(speedup: Speedup, dataset: Any) -> None:
    """Trials saw one loader at work. Another's dataset may not survive the same change."""
    if speedup.setting.get("dataset") not in (None, type(dataset).__name__):
        raise Unsupported
    if isinstance(dataset, IterableDataset):
        raise Unsupported("an IterableDataset, whose samples depend on its workers")
