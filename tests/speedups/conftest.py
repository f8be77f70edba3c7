import contextlib
import platform
import sys

import pytest
import torch

from tests.speedups.operators import assert_as_accurate, with_gradients
from torchpace.speedups.engine import overrides
from torchpace.speedups.engine.fallback import Speedup
from torchpace.speedups.engine.log import SpeedupLog
from torchpace.speedups.engine.registry import load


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
def overrides_apply():
    """Also on Intel's CPUs, where some would be left out."""
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if (sys.platform, platform.machine(), has_avx2) != ("linux", "x86_64", True):
        pytest.skip("needs Linux on x86-64 with AVX2")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(overrides, "is_amd_cpu", lambda: True)
        yield


@pytest.fixture(scope="module")
def is_taken(sped_up, overrides_apply):
    """Whether the named speed-up took any of `function(*tensors)` or of its gradients.

    Either way, the results must be as close to float64 as stock's.
    """

    def judge(name, function, *tensors):
        with sped_up(name) as log:
            ours = with_gradients(function, *tensors)
        exact = with_gradients(function, *tensors, dtype=torch.float64)
        assert_as_accurate(ours, with_gradients(function, *tensors), exact)
        return bool(log.details("applied"))

    return judge
