"""Two network namespaces joined by a cable, which stand in for two machines.

They live in a user namespace of their own, so they need no privilege and cannot reach any other
network. Import the `two_hosts` fixture into a test module to use it.
"""

import contextlib
import shutil
import subprocess
from dataclasses import dataclass

import pytest

INTERFACE = "cable"


@dataclass(frozen=True)
class Host:
    pid: int
    address: str

    def command(self, *words):
        """A command that runs `words` on this host, with gloo set to use the cable."""
        enter = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        return [*enter, "env", f"GLOO_SOCKET_IFNAME={INTERFACE}", *map(str, words)]


@pytest.fixture
def two_hosts():
    if not all(map(shutil.which, ["unshare", "nsenter", "ip"])):
        pytest.skip("network namespaces need Linux's unshare, nsenter and ip")
    with contextlib.ExitStack() as stack:
        first = Host(_hold(stack, ["unshare", "--user", "--map-root-user", "--net"]), "192.0.2.1")
        second = Host(_hold(stack, first.command("unshare", "--net")), "192.0.2.2")
        _ip(first, f"link add name {INTERFACE} type veth peer name {INTERFACE} netns {second.pid}")
        for host in (first, second):
            _ip(host, f"address add {host.address}/24 dev {INTERFACE}")
            _ip(host, f"link set dev {INTERFACE} up")
            _ip(host, "link set dev lo up")
        yield first, second


def _hold(stack, prefix):
    """Start a process that keeps a namespace alive until its input closes."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*prefix, "sh", "-c", "echo ready; exec cat"]
    holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
    if not holder.stdout.readline():
        pytest.skip(f"may not make a network namespace: {holder.stderr.read().strip()}")
    return holder.pid


def _ip(host, words):
    done = subprocess.run(host.command("ip", *words.split()), capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"may not set up a network namespace: {done.stderr.strip()}")
