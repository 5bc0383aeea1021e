"""Linux network namespaces on a private switch, which stand in for separate machines."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from benchmarks.harness.command import ROOT, UsageError


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    def traffic(self) -> tuple[int, int]:
        """The bytes that its only link has received and sent."""
        [link] = json.loads(_ip("-n", self.namespace, "-json", "-stats", "link", "show", "eth0"))
        return link["stats64"]["rx"]["bytes"], link["stats64"]["tx"]["bytes"]

    def start(self, cleanup: ExitStack, *arguments: str) -> subprocess.Popen[bytes]:
        """Runs Python there. `cleanup` kills it and its children."""
        command = ["ip", "netns", "exec", self.namespace, sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=ROOT, start_new_session=True)
        cleanup.callback(_kill, process)
        return process


def connected_hosts(cleanup: ExitStack, names: Sequence[str]) -> dict[str, Host]:
    """The bridge has a namespace too, so the machine's own network gains no link or route."""
    if sys.platform != "linux" or os.geteuid() or not shutil.which("ip"):
        raise UsageError("network namespaces need Linux, root and iproute2's `ip`")
    switch, hosts = _namespace(cleanup, "switch"), {}
    _ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
    for number, name in enumerate(names, 1):
        host = hosts[name] = Host(_namespace(cleanup, name), f"10.200.0.{number}")
        port, peer = f"port{number}", ("peer", "name", "eth0", "netns", host.namespace)
        _ip("-n", switch, "link", "add", port, "type", "veth", *peer)
        _ip("-n", switch, "link", "set", port, "master", "bridge0", "up")
        _ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
        for link in "lo", "eth0":
            _ip("-n", host.namespace, "link", "set", link, "up")
    return hosts


def _namespace(cleanup: ExitStack, name: str) -> str:
    namespace = f"msparse-{os.getpid()}-{name}"
    _ip("netns", "add", namespace)
    cleanup.callback(_ip, "netns", "delete", namespace)  # its links go with it
    return namespace


def _ip(*arguments: str) -> str:
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise UsageError(f"`ip {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
