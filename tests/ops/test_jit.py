"""Compiling, caching and loading, with a small kernel in a package of the test's own."""

import subprocess
import sys

import pytest

from torchpace.ops.loading import KernelsUnavailable, LazyKernels

ANNOUNCEMENT = "compiling kernels"
USE = """
    import random, torchpace
    torchpace.__path__.append(".")
    state = random.getstate()
    from torchpace.doubling import doubled
    print(doubled(2), random.getstate() == state)
"""


@pytest.fixture
def user(script, tmp_path):
    script(
        """
        from torchpace.ops.jit import kernel
        from torchpace.factor import factor

        @kernel
        def doubled(x):
            return x * factor()
        """,
        "doubling.py",
    )
    set_factor(tmp_path, 2)
    return script(USE)


def set_factor(folder, factor):
    source = f"from torchpace.ops.jit import helper\n@helper\ndef factor(): return {factor}\n"
    (folder / "factor.py").write_text(source)


def test_one_process_compiles_until_a_helper_changes_or_the_cache_is_damaged(
    user, python, tmp_path
):
    options = {
        "cwd": tmp_path,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
    }
    together = [subprocess.Popen([sys.executable, user], **options) for _ in range(2)]
    outputs = [process.communicate()[0] for process in together]
    assert all(output.endswith("4 True\n") for output in outputs)
    assert sum(ANNOUNCEMENT in output for output in outputs) == 1

    set_factor(tmp_path, 30)
    assert python(user).stdout == "60 True\n"

    for compiled in tmp_path.rglob("*.nbc"):
        compiled.write_bytes(compiled.read_bytes()[:100])
    done = python(user)
    assert done.stdout == "60 True\n" and ANNOUNCEMENT in done.stderr


def test_loading_waits_for_a_counted_amount_of_work():
    kernels = LazyKernels("torchpace.vision.kernels.chance", after_us=100)
    assert [kernels.after(40) is not None for _ in range(4)] == [False, False, True, True]


def test_speed_ups_do_without_kernels_that_cannot_be_cached(monkeypatch):
    from torchpace.ops import jit

    monkeypatch.setattr(jit, "uncached", ["execute"])
    with pytest.raises(KernelsUnavailable, match="NUMBA_CACHE_DIR"):
        LazyKernels("torchpace.vision.kernels.chance").load()
