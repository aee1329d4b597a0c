"""A drain loses no request, and a small worker cuts none short."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    await_idle,
    frozen,
    listed,
    metric,
    random_request,
    rank_metric,
)
from support.prefixes import PAGE_BYTES
from support.process import wait_for
from support.units import held_port

# Each gets two pages at first, and needs four in the end.
GROWING = [random_request(seed, prompt_tokens=2, max_tokens=200) for seed in range(3)]


def pages(count):
    return ["--kv-memory", count * PAGE_BYTES]


def send_all(cluster, requests):
    calls = [Call(cluster.http, request) for request in requests]
    wait_for(lambda: metric(cluster.http, "requests_waiting") == len(calls), "all the requests")
    return calls


def await_drain(cluster, worker):
    worker.send_signal(signal.SIGTERM)
    wait_for(lambda: listed(cluster, worker)["state"] == "draining", "the drain")


def context(cluster):
    return json.loads(cluster.get("/v1/models"))["data"][0]["max_model_len"]


def test_answers_that_are_preempted_come_back_to_the_only_decode_worker_while_it_drains(
    start_cluster, tiny_v3, baseline
):
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD, decode_flags=pages(7))
    with frozen(cluster.prefill[0]):
        calls = send_all(cluster, GROWING)
        await_drain(cluster, cluster.decode[0])
    assert [call.finish() for call in calls] == ask_at_once(baseline, GROWING)
    assert cluster.decode[0].wait() == 0
    assert metric(cluster.http, "request_preemptions_total") > 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_sigterm_to_every_process_at_once_loses_no_request(start_cluster, tiny_v3, baseline, ranks):
    flags = [*ONE_THREAD, "--max-batch", 1]
    cluster = start_cluster(tiny_v3, prefill=0, worker_flags=flags)
    with held_port() as leader:
        for rank in range(ranks):
            cluster.start_worker("prefill", "--ranks", ranks, "--rank", rank, "--leader", leader)
        assert all(each.ready for each in cluster.prefill)
    requests = [random_request(seed, max_tokens=20) for seed in range(6)]
    processes = [*cluster.prefill, *cluster.decode, cluster.router]
    with frozen(cluster.decode[0]):
        calls = send_all(cluster, requests)
        for process in processes:
            process.send_signal(signal.SIGTERM)
        wait_for(lambda: all("draining" in each.stderr for each in cluster.prefill), "the drain")
    assert [call.finish() for call in calls] == ask_at_once(baseline, requests)
    assert [process.wait() for process in processes] == [0] * len(processes)


def test_the_drain_of_a_pools_only_worker_ends_under_steady_load(start_cluster, tiny_v3, baseline):
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD)
    request = random_request(0, max_tokens=20)
    expected = ask(baseline, request)
    old = cluster.decode[0]

    def client():
        while len(cluster.decode) == 1:
            assert ask(cluster.http, request) == expected

    with ThreadPoolExecutor(3) as clients:
        running = [clients.submit(client) for _ in range(3)]
        try:
            wait_for(lambda: rank_metric(old, "step_tokens_total"), "the load")
            assert old.stop() == 0
        finally:
            cluster.add_worker("decode")
    assert [each.exception() for each in running] == [None] * 3


def test_small_workers_take_only_what_fits_them_and_shrink_no_context(
    start_cluster, tiny_v3, baseline
):
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD)
    before = context(cluster)
    large = [random_request(seed, prompt_tokens=200, max_tokens=10) for seed in range(4)]
    small = random_request(0, prompt_tokens=10, max_tokens=10)
    with frozen(*cluster.decode):
        calls = send_all(cluster, large)
        for pool in ("prefill", "decode"):
            cluster.add_worker(pool, *pages(2))
        assert context(cluster) == before
        # It does not wait for the large decode worker, which is busy.
        assert ask(cluster.http, small) == ask(baseline, small)
    assert [call.finish() for call in calls] == ask_at_once(baseline, large)
    await_idle(cluster)
    assert metric(cluster.http, "request_migrations_total") == 0


@pytest.mark.parametrize("open_ended", [False, True])
def test_a_migrated_answer_waits_for_a_large_worker_and_is_not_cut_short(
    start_cluster, tiny_v3, baseline, open_ended
):
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD, router_flags=["--max-context", 200])
    request = random_request(1, prompt_tokens=20, max_tokens=180)
    chat = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "ignore_eos": True}
    chat |= {} if open_ended else {"max_tokens": 170}
    expected = cluster.post("/v1/chat/completions", chat)
    with ThreadPoolExecutor(1) as client:
        with frozen(cluster.prefill[0]):
            call = Call(cluster.http, request)
            reply = client.submit(cluster.post, "/v1/chat/completions", chat)
            wait_for(lambda: metric(cluster.http, "requests_waiting") == 2, "both requests")
            cluster.decode[0].kill()
            small = cluster.add_worker("decode", *pages(1))
        if open_ended:
            wait_for(lambda: rank_metric(small, "step_tokens_total"), "the answer to begin")
        cluster.add_worker("decode")
        assert reply.result()["choices"] == expected["choices"]
    assert call.finish() == ask(baseline, request)
