"""Pools that change size or lose workers under load, and clients that fall behind."""

import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, takewhile

from support.answers import (
    ONE_THREAD,
    ask,
    ask_at_once,
    ask_together,
    await_idle,
    metric,
    random_request,
    rank_metric,
)
from support.crowd import usage
from support.process import timeouts, wait_for

REQUESTS = [random_request(seed, max_tokens=30) for seed in range(6)]


def test_each_pool_grows_and_shrinks_under_load(start_cluster, tiny_v3):
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD)
    expected = ask_at_once(cluster.http, REQUESTS)
    over = False

    def client(index):
        for _ in takewhile(lambda _: not over, count()):
            assert ask(cluster.http, REQUESTS[index]) == expected[index]

    with ThreadPoolExecutor(len(REQUESTS)) as clients:
        running = [clients.submit(client, index) for index in range(len(REQUESTS))]
        try:
            for pool in ("prefill", "decode"):
                for _ in range(2):
                    cluster.add_worker(pool)
                workers = getattr(cluster, pool)
                for worker in workers:
                    wait_for(partial(rank_metric, worker, "step_tokens_total"), "a request")
                assert metric(cluster.http, "workers", pool=pool) == 3
                for worker in workers[:2]:
                    worker.send_signal(signal.SIGTERM)
                assert [worker.wait() for worker in workers[:2]] == [0, 0]
        finally:
            over = True
    assert [each.exception() for each in running] == [None] * len(REQUESTS)
    assert metric(cluster.http, "requests_total", outcome="failed") == 0
    await_idle(cluster)


def test_decode_workers_out_of_reach_fail_no_request_and_are_then_avoided(
    start_cluster, tiny_llama
):
    env = timeouts(circuit_breaker=3600)
    cluster = start_cluster(tiny_llama, prefill=0, decode=0, worker_flags=ONE_THREAD, env=env)
    cluster.add_worker("prefill", "--link", "tcp")
    cluster.add_worker("decode")
    for _ in range(2):
        cluster.add_worker("decode", "--link", "shm")
    ask_together(cluster.http, REQUESTS * 4, cluster.prefill)
    migrations = metric(cluster.http, "request_migrations_total")
    assert migrations > 0
    ask_together(cluster.http, REQUESTS, cluster.prefill)
    assert metric(cluster.http, "request_migrations_total") == migrations
    assert metric(cluster.http, "requests_total", outcome="failed") == 0


def test_a_client_that_does_not_read_holds_no_pages_and_delays_nobody(start_cluster, tiny_llama):
    cluster = start_cluster(tiny_llama, worker_flags=["--max-batch", 1])
    expected = ask(cluster.http, REQUESTS[0])
    before = usage(cluster.router, "VmRSS")
    request = random_request(0, 10, 4000) | {"stream": True, "logprobs": 20}
    body = json.dumps(request).encode()
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    host, port = cluster.http.split(":")
    with socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        slow.connect((host, int(port)))
        slow.sendall(f"{head}Connection: close\r\n\r\n".encode() + body)
        wait_for(lambda: metric(cluster.http, "generation_tokens_total") > 100, "its first tokens")
        # With one place in the batch, this can run only once the other answer is complete.
        assert ask(cluster.http, REQUESTS[0]) == expected
        await_idle(cluster)
        assert usage(cluster.router, "VmRSS") < before + 30_000
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        reply = slow.makefile("rb").read()
    assert b'"finish_reason":"length"' in reply
    assert b"data: [DONE]" in reply
