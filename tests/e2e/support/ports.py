"""The ports and the descriptors of a process under test, and a cap on its memory."""

from contextlib import suppress
from pathlib import Path

from support.process import Process

LISTENING = "0A"


def open_files(process: Process) -> list[str]:
    """What each descriptor names, such as "socket:[1234]"."""
    names = []
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            names.append(str(descriptor.readlink()))
    return names


def listening_addresses(process: Process) -> set[str]:
    """Where it listens on 127.0.0.1."""
    own = set(open_files(process))
    rows = [line.split() for line in Path(f"/proc/{process.pid}/net/tcp").read_text().splitlines()]
    return {
        f"127.0.0.1:{int(row[1].removeprefix('0100007F:'), 16)}"
        for row in rows[1:]
        if row[3] == LISTENING and f"socket:[{row[9]}]" in own
    }
