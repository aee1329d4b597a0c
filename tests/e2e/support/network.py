"""Several hosts on one machine: network namespaces that one bridge joins."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import pytest

CLONE_NEWNET = 0x40000000
# The environment of a cluster that reaches beyond loopback.
TOKEN = {"TANDEM_CLUSTER_TOKEN": "between-hosts"}


def _ip(*words: str) -> None:
    subprocess.run(["ip", *words], check=True, capture_output=True)


def _enter(descriptor: int) -> None:
    assert ctypes.CDLL(None).setns(descriptor, CLONE_NEWNET) == 0


class Network:
    """Host 0 has the bridge. Nothing in it reaches this machine's own network."""

    def __init__(self, hosts: int) -> None:
        self._names = [f"tandem-{os.getpid()}-{host}" for host in range(hosts)]
        with ExitStack() as stack:
            for host, name in enumerate(self._names):
                try:
                    _ip("netns", "add", name)
                except subprocess.CalledProcessError as error:
                    pytest.skip(f"cannot make a network namespace: {error.stderr.decode()}")
                stack.callback(_ip, "netns", "delete", name)
                self._connect(host)
            self._stack = stack.pop_all()

    def _connect(self, host: int) -> None:
        hub, name = self._names[0], self._names[host]
        if host == 0:
            _ip("-n", hub, "link", "add", "eth0", "type", "bridge")
        else:
            peer = ["peer", "name", "eth0", "netns", name]
            _ip("-n", hub, "link", "add", f"port{host}", "type", "veth", *peer)
            _ip("-n", hub, "link", "set", f"port{host}", "master", "eth0", "up")
        _ip("-n", name, "address", "add", f"{self.address(host)}/24", "dev", "eth0")
        for device in ("lo", "eth0"):
            _ip("-n", name, "link", "set", device, "up")

    @staticmethod
    def address(host: int) -> str:
        return f"10.77.0.{host + 1}"

    @contextmanager
    def on(self, host: int) -> Iterator[None]:
        """Moves this thread, and what it starts, to the host during the `with` block."""
        with (
            Path("/proc/thread-self/ns/net").open() as before,
            Path("/run/netns", self._names[host]).open() as wanted,
        ):
            _enter(wanted.fileno())
            try:
                yield
            finally:
                _enter(before.fileno())

    @contextmanager
    def cut_off(self, host: int) -> Iterator[None]:
        """Drops the host's packets during the `with` block. It must not be host 0."""
        _ip("-n", self._names[0], "link", "set", f"port{host}", "nomaster")
        try:
            yield
        finally:
            _ip("-n", self._names[0], "link", "set", f"port{host}", "master", "eth0")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
