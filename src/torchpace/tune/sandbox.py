"""What keeps a trial from changing files, reaching the network or logging to a tracker."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

MODES = {  # strongest first
    "overlay": "what the script writes is thrown away",
    "landlock": "what Python writes is thrown away, and other writes are refused",
    "python": "what Python writes is thrown away",
}
_GAPS = {
    "native": "files that native code (safetensors, h5py, OpenCV) or a shell command changes",
    "metadata": "the modes, owners and times of files, from native code and shell commands",
    "shm": "files in /dev/shm, from native code and shell commands",
    "network": "the network, where native code or another program uses it",
}
_LINUX_SANDBOX = Path(__file__).with_name("linux_sandbox.py")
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
    gaps: tuple[str, ...] = ()

    @property
    def protects_files(self) -> bool:
        return self.mode != "python"

    @property
    def has_network(self) -> bool:
        return "network" in self.gaps

    @property
    def unprotected(self) -> list[str]:
        return [_GAPS[gap] for gap in self.gaps]

    def describe(self) -> str:
        gaps = f". Not protected: {'; '.join(self.unprotected)}" if self.gaps else ""
        return f"{MODES[self.mode]}{'' if self.has_network else '; there is no network'}{gaps}"

    def enclosing(self, argv: Sequence[str], layers: Path, writable: list[str]) -> tuple[str, ...]:
        if not self.protects_files:
            return tuple(argv)
        spec = {"mode": self.mode, "layers": str(layers), "writable": writable, "gaps": self.gaps}
        return sys.executable, "-I", "-S", str(_LINUX_SANDBOX), json.dumps(spec), *argv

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
            return Sandbox(mode, ("native", "network"))
        if sys.platform == "linux":
            with tempfile.TemporaryDirectory(prefix="torchpace-") as layers:
                command = Sandbox(mode).enclosing([], Path(layers), [])
                done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode == 0:
                return Sandbox(mode, tuple(done.stdout.split()))
            problem = done.stderr.strip().rpartition("the trial: ")[2]
    raise NoSandbox(f"--sandbox {wanted} does not work here: {problem}.")
