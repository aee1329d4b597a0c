"""Many idle or slow connections, and what they cost the process that serves them."""

import http.client
import os
import resource
import socket
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.process import TIMEOUT, Process

# What a client says first on an HTTP/2 connection, and empty settings (RFC 9113, 3.4).
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
# Kinds of frames, and their flags.
DATA, HEADERS, SETTINGS, PING = 0, 1, 4, 6
END_STREAM, ACK, END_HEADERS = 1, 1, 4
# Each of these is still an incomplete request after a few thousand more letters.
HTTP_OPENINGS = [
    b"",
    b"GET /health HTTP/1.1\r\nX-Slow: ",
    b"POST /tokenize HTTP/1.1\r\nContent-Length: 30000000\r\n\r\n",
    b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n",
]
# The last begins a frame of 16,000 bytes, of a type that must be ignored.
GRPC_OPENINGS = [b"", HTTP2_GREETING + bytes([0, 0x3E, 0x80, 0x7F, 0, 0, 0, 0, 0])]


def connect(address: str, opening: bytes = b"") -> socket.socket:
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)), TIMEOUT)
    connection.sendall(opening)
    return connection


def http2_frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def unread_grpc_call(method: str, message: bytes | None) -> bytes:
    """The opening of a connection with one call, whose client has no room for any reply.

    Without a `message`, the call stays open and sends nothing.
    """
    no_window = http2_frame(SETTINGS, 0, 0, (4).to_bytes(2) + bytes(4))
    fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
    fields |= {"content-type": "application/grpc", "te": "trailers"}
    # Literal fields that are not indexed (RFC 7541, 6.2.2).
    block = b"".join(
        bytes([0, len(name)]) + name.encode() + bytes([len(value)]) + value.encode()
        for name, value in fields.items()
    )
    opening = HTTP2_GREETING + no_window + http2_frame(HEADERS, END_HEADERS, 1, block)
    if message is None:
        return opening
    return opening + http2_frame(DATA, END_STREAM, 1, b"\0" + len(message).to_bytes(4) + message)


def http2_frames(connection: socket.socket) -> Generator[int, None, None]:
    """The kind of each frame that arrives. It acknowledges settings and pings."""
    with connection.makefile("rb") as file:
        while header := file.read(9):
            kind, flags, payload = header[3], header[4], file.read(int.from_bytes(header[:3]))
            if kind in (SETTINGS, PING) and not flags & ACK:
                connection.sendall(http2_frame(kind, ACK, 0, payload if kind == PING else b""))
            yield kind


def reply_on(connection: socket.socket) -> http.client.HTTPResponse:
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply


def is_open(connection: socket.socket) -> bool:
    """Reads and discards any data that has arrived."""
    connection.setblocking(False)
    try:
        while connection.recv(1 << 16):
            pass
    except BlockingIOError:
        return True
    except ConnectionError:
        pass
    return False


@contextmanager
def crowd(address: str, openings: list[bytes], count: int) -> Iterator[list[socket.socket]]:
    """Opens `count` connections. Those with an opening go on to send two letters a second."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    said = [openings[i % len(openings)] for i in range(count)]
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(address, opening)) for opening in said]
        done = threading.Event()

        def trickle() -> None:
            while not done.wait(0.5):
                for connection, opening in zip(connections, said, strict=True):
                    with suppress(OSError):
                        connection.send(b"a" if opening else b"")

        thread = threading.Thread(target=trickle)
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield connections


def usage(process: Process, name: str) -> int:
    """A number from /proc/PID/status, such as Threads, or VmHWM: the peak of memory, in KiB."""
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cap_memory(process: Process, mib: int) -> Callable[[], int]:
    """Lets the process allocate only `mib` more. The result gives its peak growth, in bytes."""
    limit = (usage(process, "VmData") << 10) + (mib << 20)
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (limit, resource.RLIM_INFINITY))
    # This resets the peak.
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")
    before = usage(process, "VmRSS")
    return lambda: (usage(process, "VmHWM") - before) << 10


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
