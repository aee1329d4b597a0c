"""Stands in for a container engine: installed programs, each on a host of its own with a name."""

import os
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from programs import call, find

from support.front_end import EXPECTED
from support.network import Network
from support.process import TIMEOUT, Process

# The mounts are private to the new namespace.
ENTER = """mount --bind "$0/hosts" /etc/hosts && mount --bind "$0/host.conf" /etc/host.conf &&
hostname "$1" && shift && exec "$@" """


def expect_answer(prefix: Path, server: str, env: dict[str, str]) -> None:
    """The installed client gets the reference's answer from tiny-v3."""
    chat = ["chat", "--server", server, "--temperature", 0, EXPECTED[0]["question"]]
    assert call(prefix / "bin/tandem", *chat, env=env, cwd="/").strip() == EXPECTED[0]["answer"]


def answers(url: str) -> bool:
    """Whether an HTTP probe of the URL would pass."""
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT):
            return True
    except OSError:
        return False


class Containers:
    """`names` has the DNS names of each container, its host name first. Several may share another.

    Within the `with` block, the test's thread is on their network.
    """

    def __init__(self, prefix: Path, folder: Path, names: Sequence[Sequence[str]]) -> None:
        self._prefix, self._folder = prefix, folder
        self._hosts = {each[0]: host for host, each in enumerate(names, start=1)}
        self._names = names
        (folder / "hosts").touch()
        self.publish_names()
        (folder / "host.conf").write_text("multi on\n")
        self._stack = ExitStack()
        self._network = self._stack.enter_context(Network(1 + len(names)))
        self._stack.enter_context(self._network.on(0))

    def address(self, name: str) -> str:
        return Network.address(self._hosts[name])

    def publish_names(self, stale: str = "") -> None:
        """The name `stale` gets an address that no container has."""
        lines = [
            f"{Network.address(0) if name == stale else self.address(each[0])} {name}\n"
            for each in self._names
            for name in each
        ]
        # In place, since the file is mounted, and never shorter, so no reader finds it empty.
        with (self._folder / "hosts").open("r+") as hosts:
            hosts.write("".join(["127.0.0.1 localhost\n", *lines]).ljust(4096))

    def start(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> Process:
        path = {"PATH": f"{self._prefix / 'bin'}:{os.environ['PATH']}"}
        arguments = ["--mount", "--uts", "sh", "-c", ENTER, self._folder, name, *command]
        with self._network.on(self._hosts[name]):
            process = Process(*arguments, env=path | dict(env), program=find("unshare"))
        process.name = name
        return self._stack.enter_context(process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
