"""A router and its workers, as separate processes on free loopback ports."""

import json
import ssl
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from support.process import TIMEOUT, Process, wait_for

FREE_PORTS = ("--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--join", "127.0.0.1:0")


class Cluster:
    """It is ready to serve once constructed. Leaving its `with` block kills every process.

    `grpc`, `http` and `join` are HOST:PORT, and `url` is http://HOST:PORT. If a flag is given
    twice, the later value wins. For a router with authentication or TLS, give the `secret` to send
    to it and the `authority` that signed its certificate.
    """

    def __init__(
        self,
        model: Path | str,
        *,
        prefill: int = 1,
        decode: int = 1,
        router_flags: Sequence[object] = (),
        worker_flags: Sequence[object] = (),
        prefill_flags: Sequence[object] = (),
        decode_flags: Sequence[object] = (),
        env: Mapping[str, str] | None = None,
        secret: str | None = None,
        authority: Path | None = None,
    ) -> None:
        self.model = model
        self.authority = authority
        self.tls = ssl.create_default_context(cafile=authority) if authority else None
        self._headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        self._env = env
        self.prefill: list[Process] = []
        self.decode: list[Process] = []
        self._flags = {
            "prefill": [*worker_flags, *prefill_flags],
            "decode": [*worker_flags, *decode_flags],
        }
        self._stack = ExitStack()
        try:
            self.router = self._start("router", *FREE_PORTS, *router_flags)
            ready = self.router.ready
            self.grpc, self.http, self.join = ready["grpc"], ready["http"], ready["join"]
            self.url = f"{'https' if authority else 'http'}://{self.http}"
            pools = ["prefill"] * prefill + ["decode"] * decode
            for worker in [self.start_worker(pool) for pool in pools]:
                self._await(worker)
        except BaseException:
            self._stack.close()
            raise

    def _start(self, command: str, *flags: object) -> Process:
        return self._stack.enter_context(
            Process(command, "--model", self.model, *flags, env=self._env)
        )

    def _await(self, worker: Process) -> None:
        name = worker.ready["id"]
        wait_for(lambda: name in [each["id"] for each in self.workers()], f"{name} to be listed")

    def start_worker(self, pool: str, *flags: object) -> Process:
        """Starts a "prefill" or "decode" worker, without waiting for it."""
        worker = self._start(pool, "--router", self.join, *self._flags[pool], *flags)
        getattr(self, pool).append(worker)
        return worker

    def add_worker(self, pool: str, *flags: object) -> Process:
        """Starts a worker and waits until the router lists it."""
        worker = self.start_worker(pool, *flags)
        self._await(worker)
        return worker

    def get(self, path: str) -> str:
        request = urllib.request.Request(self.url + path, headers=self._headers)
        with urllib.request.urlopen(request, timeout=TIMEOUT, context=self.tls) as reply:
            return reply.read().decode()

    def post(self, path: str, body: object) -> Any:
        """Sends JSON and returns JSON. Raises urllib's HTTPError for an error status."""
        headers = self._headers | {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=TIMEOUT, context=self.tls) as reply:
            return json.load(reply)

    def workers(self) -> list[dict[str, Any]]:
        """The workers in GET /status."""
        return json.loads(self.get("/status"))["workers"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
