import contextlib

import pytest
import torch

from torchpace.speedups.engine.fallback import Speedup, Unsupported
from torchpace.speedups.engine.log import SpeedupLog
from torchpace.speedups.engine.registry import load
from torchpace.speedups.operators import compiled


@pytest.fixture(scope="session")
def sped_up():
    """`with sped_up("name", ...) as log:` installs speed-ups, and takes them out again.

    A fault that turned one off fails the test, where a user would only have got stock code.
    """

    @contextlib.contextmanager
    def installed(*names, exact=False):
        log = SpeedupLog()
        with contextlib.ExitStack() as undo:
            for name in names:
                speedup = Speedup(name, log, exact, load(name).order)
                undo.enter_context(speedup.undo)
                load(name).install(speedup)
            yield log
        assert not log.details("turned off")

    return installed


@pytest.fixture(scope="module")
def layer_kernels():
    """The operators' kernels, loaded at once and not after a count of calls."""
    if not hasattr(torch.library, "get_kernel"):
        pytest.skip("needs torch 2.9")
    try:
        compiled.register_width()
    except Unsupported as reason:
        pytest.skip(str(reason))
    return compiled.KERNELS.load()
