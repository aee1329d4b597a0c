"""Starts tandem or llama-server, and times the streams of both with the same client."""

import json
import random
import re
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from peer import Llama
from timer import ROOT


@dataclass
class Stream:
    start: float
    # The arrival time of each chunk.
    times: list[float]
    tokens: int

    @property
    def ttft(self) -> float:
        return self.times[0] - self.start

    @property
    def tpot(self) -> float:
        return (self.times[-1] - self.times[0]) / (self.tokens - 1)


def complete(url: str, prompt: int, answer: int, stop: threading.Event | None = None) -> Stream:
    """Streams a greedy answer to a prompt of random tokens, which cannot be in any cache."""
    body = {
        "prompt": random.choices(range(1000, 20000), k=prompt),
        "max_tokens": answer,
        "ignore_eos": True,
        "temperature": 0,
        "stream": True,
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    stream = Stream(time.monotonic(), [], answer)
    last = b""
    with urllib.request.urlopen(request, timeout=600) as reply:
        for line in reply:
            if line.startswith(b"data: {"):
                stream.times.append(time.monotonic())
                last = line
            if stop and stop.is_set():
                return stream
    if b'"length"' not in last:
        raise SystemExit(f"{url} did not finish an answer: {last!r}")
    return stream


@contextmanager
def tandem(model: Path | str, *flags: str) -> Iterator[str]:
    command = [str(ROOT / "build/tandem"), "up", f"--model={model}", "--log-level=error", *flags]
    command += [f"--{listener}=127.0.0.1:0" for listener in ("grpc", "http", "join")]
    with subprocess.Popen([*command, "--device=cpu"], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            ready = re.search(r"http=(\S+)", server.stdout.readline())
            if not ready:
                raise SystemExit("tandem did not start")
            yield f"http://{ready[1]}"
        finally:
            server.terminate()


@contextmanager
def llama(peer: Llama, slots: int, context: int, batch: int = 2048) -> Iterator[str]:
    """`batch` is the maximum number of tokens in a step."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [peer.binaries / "llama-server", "-m", peer.gguf, "-t", peer.threads]
    command += ["-fa", "on", "--port", port]
    # It would otherwise copy each finished prompt's KV to a cache, which random prompts never hit.
    command += ["-np", slots, "-c", slots * context, "-b", batch, "--cache-ram", 0]
    url = f"http://127.0.0.1:{port}"
    quiet = subprocess.DEVNULL
    with subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet) as server:
        try:
            while not is_healthy(url):
                if server.poll() is not None:
                    raise SystemExit("llama-server did not start")
                time.sleep(0.05)
            yield url
        finally:
            server.kill()


def is_healthy(url: str) -> bool:
    try:
        urllib.request.urlopen(f"{url}/health").close()
    except OSError:
        return False
    return True
