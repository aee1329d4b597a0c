"""Many idle or slow connections, which never complete a request."""

import http.client
import resource
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.process import TIMEOUT, Process

# What a client says first on an HTTP/2 connection, and empty settings (RFC 9113, 3.4).
HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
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
