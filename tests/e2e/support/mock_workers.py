"""Mock workers with no model. They speak worker.proto, and send the tokens that a test gives."""

import json
import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

import grpc

from support.front_end import FrontEnd
from support.process import wait_for
from support.stubs import stubs

messages, services = stubs("cluster.worker")


class MockWorkers:
    """Joins a router as both pools, and answers with the next of `script`, or else `tokens`."""

    def __init__(self, front_end: FrontEnd) -> None:
        self.tokens: list[int] = []
        # The prefix cache hits to report, by the index of the choice.
        self.cached_tokens: dict[int, int] = {}
        self.script: list[list[int]] = []
        self._answers: dict[int, list[int]] = {}
        # The sequences that the router has sent to prefill, oldest first.
        self.sequences: list[Any] = []
        config = json.loads((front_end.folder / "config.json").read_text())
        self._channel = grpc.insecure_channel(front_end.join)
        self._closed = threading.Event()
        self._threads = []
        for pool in ("POOL_PREFILL", "POOL_DECODE"):
            hello = messages.Hello(
                protocol_version=messages.PROTOCOL_VERSION,
                worker_id=pool.lower(),
                pool=pool,
                ranks=1,
                vocab_size=config["vocab_size"],
                max_positions=config["max_position_embeddings"],
                kv_pages_per_rank=4096,
                max_batch=64,
            )
            self._threads.append(threading.Thread(target=self._serve, args=[hello]))
            self._threads[-1].start()
        wait_for(lambda: len(front_end.workers()) == 2, "the mock workers to join")

    def _serve(self, hello: Any) -> None:
        outbox: queue.Queue[dict[str, Any]] = queue.Queue()

        def sent() -> Iterator[Any]:
            yield messages.WorkerMessage(hello=hello)
            while not self._closed.is_set():
                try:
                    yield messages.WorkerMessage(**outbox.get(timeout=0.25))
                except queue.Empty:
                    yield messages.WorkerMessage(heartbeat={})

        with suppress(grpc.RpcError):
            for message in services.WorkerServiceStub(self._channel).Join(sent()):
                for reply in self._answer(message):
                    outbox.put(reply)

    def _answer(self, message: Any) -> Iterator[dict[str, Any]]:
        if message.HasField("reserve"):
            yield {"reserved": {"attempt": message.reserve.attempt, "target": {"ticket": 1}}}
        elif message.HasField("prefill"):
            attempt = message.prefill.attempt
            self.sequences.append(message.prefill.sequence)
            self._answers[attempt] = self.script.pop(0) if self.script else self.tokens
            cached = self.cached_tokens.get(message.prefill.sequence.sampling.choice, 0)
            yield {"computing": {"attempt": attempt}}
            yield from self._send(attempt, self._answers[attempt][:1], cached_tokens=cached)
            if not message.prefill.sends_kv:
                yield {"done": {"attempt": attempt}}
        elif message.HasField("send_kv"):
            yield {"done": {"attempt": message.send_kv.attempt}}
        elif message.HasField("start"):
            yield from self._send(message.start.attempt, self._answers[message.start.attempt][1:])
            yield {"done": {"attempt": message.start.attempt}}

    def _send(self, attempt: int, tokens: list[int], **more: int) -> Iterator[dict[str, Any]]:
        for token in tokens:
            yield {"tokens": {"outputs": [{"attempt": attempt, "tokens": [token], **more}]}}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._channel.close()
        for thread in self._threads:
            thread.join()
