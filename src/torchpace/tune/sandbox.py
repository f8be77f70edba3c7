"""What keeps a trial from changing files, reaching the network or logging to a tracker."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torchpace

MODES = ("overlay", "landlock", "python")  # strongest first
_ENCLOSE = Path(__file__).with_name("linux_sandbox.py")
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "HF_HUB_OFFLINE": "1",
    "MPLBACKEND": "agg",  # or a plot's window would wait to be closed
}


class NoSandbox(Exception):
    pass


@dataclass(frozen=True)
class Sandbox:
    mode: str
    has_network: bool = True

    @property
    def protects_files(self) -> bool:
        return self.mode != "python"

    @property
    def unprotected(self) -> list[str]:
        gaps = []
        if not self.protects_files:
            gaps.append(
                "files that are written by native code (safetensors, h5py, OpenCV, Arrow) or by "
                "another program, such as a shell command"
            )
        if self.has_network:
            gaps.append("the network, where native code or another program uses it")
        return gaps

    def describe(self) -> str:
        files = {
            "overlay": "writes go to a layer that is thrown away",
            "landlock": "Python's writes go to scratch space, and Landlock refuses all others",
            "python": "Python's writes go to scratch space",
        }
        network = "native code can reach the network" if self.has_network else "loopback only"
        return f"{files[self.mode]}; {network}"

    def enclosing(self, argv: Sequence[str], layers: Path, writable: list[str]) -> tuple[str, ...]:
        if not self.protects_files:
            return tuple(argv)
        spec = {
            "mode": self.mode,
            "layers": str(layers),
            "writable": writable,
            "needs_no_network": not self.has_network,
        }
        return sys.executable, "-I", "-S", str(_ENCLOSE), json.dumps(spec), *argv

    def variables(self, folder: Path, caches: Path) -> dict[str, str]:
        """`caches` lasts from trial to trial, so that a model is compiled once."""
        variables = {
            **_TRACKERS_OFF,
            "MLFLOW_TRACKING_URI": f"sqlite:///{(folder / 'mlflow.db').as_posix()}",
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
            "TRITON_CACHE_DIR": str(caches / "triton"),
        }
        if self.mode != "overlay":
            variables |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))
        if not self.has_network:
            variables |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
        return variables


def find_sandbox(wanted: str | None = None) -> Sandbox:
    """The strongest that works here, found by entering it."""
    problem = "it needs Linux"
    for mode in [wanted] if wanted else MODES:
        if mode == "python":
            return Sandbox(mode)
        if sys.platform == "linux":
            with tempfile.TemporaryDirectory(prefix="torchpace-") as layers:
                command = Sandbox(mode).enclosing([], Path(layers), [])
                done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode == 0:
                return Sandbox(mode, "network" in done.stdout)
            problem = done.stderr.strip().rpartition("the trial: ")[2]
    raise NoSandbox(f"--sandbox {wanted} does not work here: {problem}.")


def kernel_caches() -> list[str]:
    """Where numba keeps our kernels. Trials share these with `run`, so each compiles once."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    if sys.platform == "win32":
        home = Path(os.environ.get("LOCALAPPDATA", home))
    elif sys.platform == "darwin":
        home = Path.home() / "Library" / "Caches"
    kernels = Path(torchpace.__file__).with_name("kernels")
    folders = [module.with_name("__pycache__") for module in kernels.rglob("__init__.py")]
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        own = (f"{folder.parent.name}_*" for folder in folders)
        folders = [found for pattern in own for found in Path(chosen).glob(pattern)]
    elif not os.access(kernels, os.W_OK):
        folders = [home / "numba"]
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    return [str(folder.resolve()) for folder in folders if os.access(folder, os.W_OK)]
