"""Workers die, drain and come back, and every stream goes on with no gap and no repeat."""

import itertools
import signal
from functools import partial

import pytest

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    await_idle,
    await_rank_metric,
    endless_request,
    frozen,
    listed,
    metric,
    random_request,
    rank_metric,
)
from support.cluster import FREE_PORTS, Cluster
from support.process import SHORT_TIMEOUT, timeouts, wait_for
from support.units import held_port

REQUESTS = [random_request(seed, max_tokens=30) for seed in range(8)]


@pytest.fixture(scope="module")
def baseline(tiny_v3):
    """The address of a cluster with no faults, which gives the expected answers."""
    with Cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--mtp", 0]) as cluster:
        yield cluster.http


def read_on(cluster, call):
    """Reads until the answer has tokens that were generated after this call began."""
    call.read_to(int(metric(cluster.http, "generation_tokens_total")) + 10)


def assert_undisturbed(call, baseline):
    call.hang_up()
    expected = ask(baseline, call.request | {"max_tokens": len(call.answer.tokens)})
    assert (call.answer.tokens, call.answer.logprobs) == (expected.tokens, expected.logprobs)


@pytest.mark.parametrize("link", ["shm", "tcp"])
def test_a_killed_decode_workers_answer_goes_on_with_its_successor(
    start_cluster, tiny_v3, baseline, link
):
    cluster = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--link", link])
    call = Call(cluster.http, endless_request(3))
    for _ in range(2):
        read_on(cluster, call)
        cluster.decode[-1].kill()
        cluster.add_worker("decode")
    read_on(cluster, call)
    assert_undisturbed(call, baseline)
    assert metric(cluster.http, "request_migrations_total") == 2
    await_idle(cluster)


@pytest.mark.parametrize("link", ["shm", "tcp"])
@pytest.mark.parametrize("pool", ["prefill", "decode"])
def test_a_kill_in_the_middle_of_a_transfer(start_cluster, tiny_v3, baseline, pool, link):
    flags = [*ONE_THREAD, "--link", link, "--chunk-tokens", 16]
    cluster = start_cluster(tiny_v3, worker_flags=flags)
    seeds = itertools.count(1)

    def migrations_after_a_kill():
        request = random_request(next(seeds), prompt_tokens=1500, max_tokens=10)
        computed = partial(rank_metric, cluster.prefill[-1], "step_tokens_total")
        before = computed()
        call = Call(cluster.http, request)
        wait_for(lambda: computed() > before + 64, "the first page")
        getattr(cluster, pool)[-1].kill()
        wait_for(lambda: len(cluster.workers()) == 1, "the router to notice")
        await_idle(cluster)
        cluster.add_worker(pool)
        assert call.finish() == ask(baseline, request)
        return metric(cluster.http, "request_migrations_total")

    # If this test was held up until the answer was complete, it tries again.
    assert wait_for(migrations_after_a_kill, "a kill that comes in time") == 1


def test_a_killed_prefill_workers_queue_moves_to_the_other(start_cluster, tiny_v3, baseline):
    cluster = start_cluster(tiny_v3, prefill=2, worker_flags=ONE_THREAD)
    victim = cluster.prefill[0]
    with frozen(victim):
        calls = [Call(cluster.http, request) for request in REQUESTS]
        wait_for(lambda: listed(cluster, victim)["requests"], "a request on the victim")
        victim.kill()
    assert [call.finish() for call in calls] == ask_at_once(baseline, REQUESTS)
    await_idle(cluster)


def test_an_answer_that_has_begun_waits_ahead_of_new_requests(start_cluster, tiny_v3, baseline):
    cluster = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--max-batch", 1])
    calls = [Call(cluster.http, endless_request(0))]
    calls[0].read_to(2)
    cluster.add_worker("decode")
    calls.append(Call(cluster.http, endless_request(1)))
    calls[1].read_to(2)
    newcomer = Call(cluster.http, endless_request(2))

    def queues():
        return [rank_metric(worker, "requests_waiting") for worker in cluster.decode]

    wait_for(lambda: any(queues()), "the newcomer to wait")
    survivor = queues().index(1)
    cluster.decode[1 - survivor].kill()
    await_rank_metric(cluster.decode[survivor], "requests_waiting", 2)
    calls[survivor].hang_up()
    read_on(cluster, calls[1 - survivor])
    assert rank_metric(cluster.decode[survivor], "requests_waiting") == 1
    newcomer.hang_up()
    assert_undisturbed(calls[1 - survivor], baseline)


def test_sigterm_lets_a_decode_worker_finish_what_it_holds(start_cluster, tiny_v3, baseline):
    cluster = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--max-batch", 1])
    old = cluster.decode[0]
    blocker = Call(cluster.http, endless_request(0))
    blocker.read_to(2)
    calls = [Call(cluster.http, request) for request in REQUESTS]
    await_rank_metric(old, "requests_waiting", len(REQUESTS))
    old.send_signal(signal.SIGTERM)
    wait_for(lambda: listed(cluster, old)["state"] == "draining", "the drain")
    read_on(cluster, blocker)
    blocker.hang_up()
    assert [call.finish() for call in calls] == ask_at_once(baseline, REQUESTS)
    assert old.wait() == 0
    assert metric(cluster.http, "request_migrations_total") == 0


def test_sigterm_lets_a_prefill_worker_finish_its_transfer(start_cluster, tiny_v3, baseline):
    cluster = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--chunk-tokens", 16])
    request = random_request(1, prompt_tokens=2000, max_tokens=10)
    call = Call(cluster.http, request)
    wait_for(lambda: rank_metric(cluster.prefill[0], "step_tokens_total"), "the first chunk")
    assert cluster.prefill[0].stop() == 0
    assert call.finish() == ask(baseline, request)
    assert metric(cluster.http, "request_migrations_total") == 0


def test_a_rolling_restart_under_load_loses_no_request(start_cluster, tiny_v3, baseline):
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD)
    calls = []
    for pool in ("prefill", "decode", "prefill", "decode"):
        old = getattr(cluster, pool)[-1]
        calls += [Call(cluster.http, request) for request in REQUESTS[:4]]
        old.send_signal(signal.SIGTERM)
        calls += [Call(cluster.http, request) for request in REQUESTS[4:]]
        cluster.add_worker(pool)
        assert old.wait() == 0
    assert [call.finish() for call in calls] == 4 * ask_at_once(baseline, REQUESTS)
    await_idle(cluster)


def test_a_silent_worker_is_dropped_and_rejoins_with_nothing_held(start_cluster, tiny_v3, baseline):
    env = timeouts(worker_heartbeat=SHORT_TIMEOUT)
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD, env=env)
    worker = cluster.decode[0]
    call = Call(cluster.http, endless_request(2))
    call.read_to(5)
    with frozen(worker):
        wait_for(lambda: not listed(cluster, worker), "the router to drop it")
    read_on(cluster, call)
    await_rank_metric(worker, "requests_running", 1)
    assert_undisturbed(call, baseline)


def test_workers_free_a_dead_routers_pages_and_join_its_successor(
    start, start_cluster, tiny_v3, baseline
):
    with held_port() as join:
        cluster = start_cluster(tiny_v3, router_flags=["--join", join], worker_flags=ONE_THREAD)
        call = Call(cluster.http, endless_request(0))
        call.read_to(5)
        cluster.router.kill()
        call.hang_up()
        await_rank_metric(cluster.decode[0], "kv_pages_used", 0)
        http = start("router", "--model", tiny_v3, *FREE_PORTS, "--join", join).ready["http"]
    assert ask_at_once(http, REQUESTS) == ask_at_once(baseline, REQUESTS)


def test_pools_with_no_link_in_common_fail_the_request_by_name(start_cluster, tiny_v3):
    cluster = start_cluster(
        tiny_v3, prefill_flags=["--link", "tcp"], decode_flags=["--link", "shm"]
    )
    with pytest.raises(AssertionError, match="KV over shm, which the sender's --link rules out"):
        ask(cluster.http, REQUESTS[0])
    await_idle(cluster)
