"""Streamed completions that can be compared to the last bit, and the workers' metrics."""

import json
import os
import random
import signal
import urllib.request
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPResponse
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from support.cluster import Cluster
from support.process import TIMEOUT, Process, wait_for

Request = dict[str, Any]

# A test's several workers share only a few cores.
ONE_THREAD = ("--threads", 1)
COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")


@dataclass
class Answer:
    text: str = ""
    tokens: list[str] = field(default_factory=list)
    # For each token, the top log-probabilities and its own, keyed by the token's text.
    logprobs: list[dict[str, float]] = field(default_factory=list)
    finish_reason: str | None = None
    usage: dict[str, Any] | None = None
    # Prompt tokens that hit the prefix cache. This depends on earlier requests, so == ignores it.
    cached: int = field(default=0, compare=False)


class Call:
    """A streamed request to /v1/completions at HOST:PORT. The constructor only sends it."""

    def __init__(self, address: str, request: Request) -> None:
        self.request = request
        self.answer = Answer()
        self.max_tokens_in_a_chunk = 0
        body = {"logprobs": 1, "stream": True, "stream_options": {"include_usage": True}} | request
        self._connection = HTTPConnection(address, timeout=TIMEOUT)
        self._connection.request(
            "POST", "/v1/completions", json.dumps(body), {"Content-Type": "application/json"}
        )
        self._reply: HTTPResponse | None = None

    def reply(self) -> HTTPResponse:
        """Waits for the headers."""
        if self._reply is None:
            self._reply = self._connection.getresponse()
        return self._reply

    def _read_chunk(self) -> bool:
        reply = self.reply()
        assert reply.status == 200, reply.read().decode()
        # A line that begins with a colon is a comment, such as a keep-alive.
        line = b":"
        while line.startswith(b":"):
            line = reply.readline()
            reply.readline()
        data = line.removeprefix(b"data: ").strip()
        if data == b"[DONE]":
            return False
        chunk = json.loads(data)
        assert "error" not in chunk, chunk
        if usage := chunk["usage"]:
            self.answer.cached = usage["prompt_tokens_details"]["cached_tokens"]
            self.answer.usage = {key: usage[key] for key in COUNTS}
        for choice in chunk["choices"]:
            self.answer.text += choice["text"]
            self.answer.finish_reason = choice["finish_reason"]
            tokens = choice["logprobs"]["tokens"]
            self.answer.tokens += tokens
            self.answer.logprobs += choice["logprobs"]["top_logprobs"]
            self.max_tokens_in_a_chunk = max(self.max_tokens_in_a_chunk, len(tokens))
        return True

    def read_to(self, tokens: int) -> None:
        while len(self.answer.tokens) < tokens:
            assert self._read_chunk(), f"the answer ended before {tokens} tokens"

    def finish(self) -> Answer:
        while self._read_chunk():
            pass
        self.hang_up()
        return self.answer

    def hang_up(self) -> None:
        if self._reply is not None:
            self._reply.close()
        self._connection.close()


def ask(address: str, request: Request) -> Answer:
    return Call(address, request).finish()


def ask_at_once(address: str, requests: Iterable[Request]) -> list[Answer]:
    calls = [Call(address, request) for request in requests]
    return [call.finish() for call in calls]


def random_request(seed: int, prompt_tokens: int = 0, max_tokens: int = 0) -> Request:
    """A request with seeded tokens, settings and, unless they are given, lengths."""
    rng = random.Random(seed)
    # Most prompts end near the edge of a page.
    length = prompt_tokens or rng.choice([1, 2, 63, 64, 65, 127, 128, 129, rng.randint(3, 200)])
    settings: list[Request] = [
        {"temperature": 0},
        {"temperature": 1},
        {"temperature": 1.5, "top_k": 20, "top_p": 0.9},
        {"temperature": 0.8, "min_p": 0.01, "repetition_penalty": 1.3, "frequency_penalty": 0.5},
    ]
    return settings[seed % len(settings)] | {
        "prompt": [rng.randrange(2, 256) for _ in range(length)],
        "max_tokens": max_tokens or rng.choice([1, 2, 3, rng.randint(4, 80), rng.randint(4, 80)]),
        "seed": seed,
        "ignore_eos": True,
    }


def endless_request(seed: int) -> Request:
    """A request to tiny-v3 whose answer is so long that it never ends during a test."""
    return random_request(seed, prompt_tokens=70, max_tokens=100_000)


def metric(address: str, name: str, **labels: str) -> float:
    """The sum of the series that have these labels. At least one must exist."""
    with urllib.request.urlopen(f"http://{address}/metrics", timeout=TIMEOUT) as reply:
        families = text_string_to_metric_families(reply.read().decode())
    values = [
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"tandem_{name}" and labels.items() <= sample.labels.items()
    ]
    assert values, f"{address} has no tandem_{name} with {labels}"
    return sum(values)


def rank_metric(worker: Process, name: str) -> float:
    return metric(worker.ready["metrics"], f"rank_{name}")


def await_rank_metric(worker: Process, name: str, value: float) -> None:
    wait_for(lambda: rank_metric(worker, name) == value, f"{name} to be {value}")


def listed(cluster: Cluster, worker: Process) -> dict[str, Any]:
    """The worker's entry in /status, or an empty one."""
    return next((each for each in cluster.workers() if each["pid"] == worker.pid), {})


def await_idle(cluster: Cluster) -> None:
    """Waits until the workers and the router all report no request and no KV page in use."""
    for worker in cluster.prefill + cluster.decode:
        if worker.running:
            for name in ("requests_running", "requests_waiting", "kv_pages_used"):
                await_rank_metric(worker, name, 0)
    wait_for(
        lambda: not any(each["requests"] or each["kv_pages_used"] for each in cluster.workers()),
        "the router to see idle workers",
    )


def _is_stopped(pid: int) -> bool:
    return "\nState:\tT" in Path(f"/proc/{pid}/status").read_text()


@contextmanager
def frozen(*processes: Process | int) -> Iterator[None]:
    """Keeps these processes, or those with these ids, stopped during the `with` block."""
    pids = [each if isinstance(each, int) else each.pid for each in processes]
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: all(map(_is_stopped, pids)), "the processes to stop")
        yield
    finally:
        for pid in pids:
            # The block may have killed it.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


def ask_together(
    address: str, requests: Iterable[Request], prefill: Iterable[Process | int]
) -> list[Answer]:
    """Like ask_at_once, but no request gets a token until the router has placed all of them.

    With ask_at_once, a fast cluster may answer each request before a slow test sends the next.
    `prefill` is every prefill process, and the router must have no other request.
    """
    with frozen(*prefill):
        calls = [Call(address, request) for request in requests]
        wait_for(lambda: metric(address, "requests_waiting") == len(calls), "all the requests")
    return [call.finish() for call in calls]
