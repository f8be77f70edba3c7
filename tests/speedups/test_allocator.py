import json
import platform

import pytest

from torchpace.boot.settings import Settings
from torchpace.runner.environment import allocator_variables
from torchpace.speedups.engine.fallback import Unsupported

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's malloc")

# Steps of 40 MB; then 300 MB freed ahead of one large block. Bare blocks, because a tensor's
# small parts could land above them and keep any allocator from shrinking its heap.
PHASES = """
    import ctypes, resource, torch

    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    blocks = (ctypes.c_void_p * 300)()

    def use(count, size):
        for index in range(count):
            blocks[index] = ctypes.memset(libc.malloc(size), 1, size)
        for index in range(count):
            libc.free(blocks[index])
        return resource.getrusage(resource.RUSAGE_SELF)

    faults = [use(40, 1 << 20).ru_minflt for step in range(12)]
    use(300, 1 << 20)
    print([faults[-1] - faults[1], use(1, 320 << 20).ru_maxrss])
"""


def test_pages_are_kept_within_a_quarter_more_memory(script, python, torchpace_cli):
    _, stock_peak = json.loads(python(script(PHASES)).stdout)
    faults, peak = json.loads(torchpace_cli("run", "train.py").stdout)
    assert faults < 0.02 * 10 * 40 * 256
    assert peak <= 1.25 * stock_peak


def test_the_users_own_malloc_settings_stand(sped_up, monkeypatch):
    assert allocator_variables(Settings(), {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=0"}) == {}
    others = allocator_variables(Settings(), {"GLIBC_TUNABLES": "glibc.rtld.nns=2"})
    assert others["GLIBC_TUNABLES"].startswith("glibc.rtld.nns=2:")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "524288")
    with pytest.raises(Unsupported, match="thresholds"), sped_up("allocator"):
        pass
