import json
import platform

import pytest

from torchpace.boot.settings import Settings
from torchpace.runner.environment import allocator_variables
from torchpace.speedups.engine.fallback import Unsupported

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's malloc")

# Steps of many middling tensors; then many more that are freed ahead of one large block.
PHASES = """
    import resource, torch

    def usage():
        return resource.getrusage(resource.RUSAGE_SELF)

    torch.set_num_threads(1)
    for step in range(30):
        if step == 20:
            before = usage().ru_minflt
        held = [torch.ones(1 << 18) for _ in range(40)]
        del held
    faults = usage().ru_minflt - before
    held = [torch.ones(1 << 18) for _ in range(300)]
    del held
    torch.ones(80 << 20)
    print([faults, usage().ru_maxrss])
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
