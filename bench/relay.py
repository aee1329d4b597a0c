"""Lets two load generators measure one run of a server."""

import http.client
import json
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

# The events of one response, each with its time in seconds after the request arrived.
Recording = list[tuple[float, bytes]]


class Relay:
    """Passes streams through from `server` (HOST:PORT) and records them, in order of arrival.

    After `rewind`, each request gets the next recording instead, with the same timing. Requests for
    one token, with which `tandem bench` probes a server, are always passed through.
    """

    def __init__(self, server: str) -> None:
        self._upstream = server
        self._recordings: list[Recording] = []
        self._playing: Iterator[Recording] | None = None
        relay = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                events = relay._answer(self.path, body, time.monotonic())
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.send_header("Transfer-Encoding", "chunked")
                self.end_headers()
                for event in events:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                self.wfile.write(b"0\r\n\r\n")

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(1024)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def rewind(self) -> None:
        self._playing = iter(self._recordings)

    def _answer(self, path: str, body: bytes, arrived: float) -> Iterator[bytes]:
        recording: Recording = []
        if json.loads(body).get("max_tokens") != 1:
            if self._playing:
                return self._play(next(self._playing), arrived)
            self._recordings.append(recording)
        return self._record(path, body, arrived, recording)

    def _record(self, path: str, body: bytes, arrived: float, into: Recording) -> Iterator[bytes]:
        connection = http.client.HTTPConnection(self._upstream)
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        for line in connection.getresponse():
            if line.startswith(b"data:"):
                into.append((time.monotonic() - arrived, line + b"\n"))
                yield into[-1][1]
        connection.close()

    @staticmethod
    def _play(recording: Recording, arrived: float) -> Iterator[bytes]:
        for seconds, event in recording:
            time.sleep(max(0, arrived + seconds - time.monotonic()))
            yield event

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
