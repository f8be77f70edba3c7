from unittest import mock

import numpy as np
import pytest
import torch

from torchpace import batched
from torchpace.vision import groups


@pytest.fixture(scope="session")
def drawn():
    """Each image's operations, when `batched` is given a generator seeded with 0."""

    def operations_of(transform, images):
        with (
            mock.patch.object(groups, "_executed", return_value=None),
            mock.patch.object(groups.on_device, "execute", return_value=images) as execute,
        ):
            batched(transform)(images, torch.Generator().manual_seed(0))
        _, counts, operations, _ = execute.call_args.args
        return np.split(operations, np.cumsum(counts))[:-1]

    return operations_of
