"""A server with OpenAI's API on loopback, whose timings and faults a test decides."""

import json
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

# What its chat template adds. Each word of a prompt is one token.
TEMPLATE_TOKENS = 7


@dataclass
class Call:
    path: str
    authorization: str | None
    body: dict[str, Any]
    arrived: float
    # Its index among the load's requests. It is None for a trial request, which asks for one token.
    index: int | None
    # The time just before the reply's end was written.
    ended: float = 0

    @property
    def words(self) -> list[str]:
        prompt = self.body.get("prompt") or self.body["messages"][0]["content"]
        return prompt.split()

    @property
    def wanted(self) -> int:
        return self.body.get("max_tokens") or self.body["max_completion_tokens"]


@dataclass
class Refusal(Exception):
    """A script raises it for an error status, before its first piece."""

    status: int
    message: str


# Gives the pieces of a reply's body. ConnectionError drops the connection.
Script = Callable[[Call], Iterable[str]]


def event(**fields: object) -> str:
    return f"data: {json.dumps(fields)}\n\n"


def token() -> str:
    return event(choices=[{"delta": {"content": " x"}, "finish_reason": None}])


def answer(
    call: Call, first: float = 0, gap: float = 0, cached: int = 0, usage: bool = True
) -> Iterator[str]:
    """The role at once, a token after `first` seconds, and one more after each `gap`."""
    yield event(choices=[{"delta": {"role": "assistant", "content": ""}}])
    for index in range(call.wanted):
        time.sleep(gap if index else first)
        yield token()
    yield event(choices=[{"delta": {}, "finish_reason": "length"}])
    if usage:
        counts = {
            "prompt_tokens": TEMPLATE_TOKENS + len(call.words),
            "completion_tokens": call.wanted,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        yield event(choices=[], usage=counts)
    yield "data: [DONE]\n\n"


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class Scripted:
    """`script` answers the load, and `trials` the requests for one token."""

    def __init__(
        self,
        script: Script = answer,
        trials: Script = answer,
        model: str = "scripted",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.calls: list[Call] = []
        self.load: list[Call] = []
        lock = threading.Lock()
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                if self.path.split("?")[0].endswith("/models"):
                    self.reply(200, {"data": [{"id": model}]})
                else:
                    self.reply(404, {"error": {"message": "no such route"}})

            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                call = Call(self.path, self.headers["Authorization"], body, time.monotonic(), None)
                with lock:
                    owner.calls.append(call)
                    if call.wanted > 1:
                        call.index = len(owner.load)
                        owner.load.append(call)
                try:
                    self.stream(call, (trials if call.index is None else script)(call))
                except Refusal as refusal:
                    self.reply(refusal.status, {"error": {"message": refusal.message}})
                except ConnectionError:
                    self.close_connection = True

            def stream(self, call: Call, pieces: Iterable[str]) -> None:
                for index, piece in enumerate(pieces):
                    if index == 0:
                        self.send_response(200)
                        self.send_header("Content-Type", "text/event-stream")
                        self.send_header("Transfer-Encoding", "chunked")
                        self.end_headers()
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(piece.encode()), piece.encode()))
                call.ended = time.monotonic()
                self.wfile.write(b"0\r\n\r\n")

            def reply(self, status: int, value: object) -> None:
                body = json.dumps(value).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
