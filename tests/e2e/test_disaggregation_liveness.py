"""Stuck workers and silent routers are found, and nobody is blamed for another's pause."""

import time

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
from support.process import SHORT_TIMEOUT, timeouts, wait_for
from support.threads import step_thread_stopped
from support.units import add_ranks

REQUESTS = [random_request(seed, max_tokens=20) for seed in range(4)]


def assert_goes_on_unchanged(cluster, call, baseline):
    call.read_to(int(metric(cluster.http, "generation_tokens_total")) + 10)
    call.hang_up()
    expected = ask(baseline, call.request | {"max_tokens": len(call.answer.tokens)})
    assert (call.answer.tokens, call.answer.logprobs) == (expected.tokens, expected.logprobs)


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_worker_whose_step_thread_is_stuck_exits_and_its_stream_moves(
    start_cluster, tiny_v3, baseline, ranks
):
    cluster = start_cluster(tiny_v3, decode=0, worker_flags=ONE_THREAD)
    stuck = add_ranks(cluster, "decode", ranks, "--timeouts", f"step-progress={SHORT_TIMEOUT}")
    call = Call(cluster.http, endless_request(1))
    call.read_to(3)
    with step_thread_stopped(stuck[-1].pid):
        cluster.add_worker("decode")
        assert [rank.wait() for rank in stuck] == [1] * ranks
    assert all("no progress" in rank.stderr for rank in stuck)
    assert_goes_on_unchanged(cluster, call, baseline)
    assert metric(cluster.http, "request_migrations_total") == 1


def test_a_step_thread_that_sticks_while_idle_is_found_too(start_cluster, tiny_v3):
    cluster = start_cluster(tiny_v3, prefill=0, decode=0, worker_flags=ONE_THREAD)
    flags = ["--timeouts", f"step-progress={SHORT_TIMEOUT}"]
    healthy = cluster.add_worker("prefill", *flags)
    (alone,) = add_ranks(cluster, "prefill", 1, *flags)
    unit = add_ranks(cluster, "decode", 2, *flags)
    with step_thread_stopped(alone.pid), step_thread_stopped(unit[1].pid):
        assert [each.wait() for each in (alone, *unit)] == [1, 1, 1]
    assert unit[0].stderr.endswith("stuck or wait for one that is: 1\n")
    assert healthy.running


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_step_that_outlasts_the_timeout_is_no_stall(start_cluster, tiny_v3, ranks):
    cluster = start_cluster(tiny_v3, prefill=0, worker_flags=ONE_THREAD)
    flags = ["--timeouts", f"step-progress={SHORT_TIMEOUT}", "--chunk-tokens", 1 << 16]
    workers = add_ranks(cluster, "prefill", ranks, *flags)
    # Each prompt is one step. They grow until one is long enough on this machine.
    for length in (int(2000 * 1.4**i) for i in range(11)):
        began = time.monotonic()
        ask(cluster.http, random_request(length, prompt_tokens=length, max_tokens=1))
        if time.monotonic() - began > 1.3 * SHORT_TIMEOUT:
            break
    assert all(each.running for each in workers)
    assert metric(cluster.http, "request_migrations_total") == 0


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_frozen_router_loses_its_pages_and_goes_on_when_it_wakes(
    start_cluster, tiny_v3, baseline, ranks
):
    env = timeouts(router_heartbeat=SHORT_TIMEOUT)
    flags = [*ONE_THREAD, "--max-batch", 1]
    cluster = start_cluster(tiny_v3, prefill=0, decode=0, worker_flags=flags, env=env)
    other = start_cluster(tiny_v3, prefill=0, decode=0, env=env)
    routers = ["--router", f"{cluster.join},{other.join}"]
    cluster.add_worker("prefill", *routers)
    decode = add_ranks(cluster, "decode", ranks, *routers)
    # These take every place in the batch, and never end.
    calls = [Call(cluster.http, endless_request(seed)) for seed in range(ranks)]
    for call in calls:
        call.read_to(3)
    with frozen(cluster.router):
        assert ask_at_once(other.http, REQUESTS) == ask_at_once(baseline, REQUESTS)
        for rank in decode:
            await_rank_metric(rank, "kv_pages_used", 0)
    for call in calls[1:]:
        call.hang_up()
    assert_goes_on_unchanged(cluster, calls[0], baseline)
    await_idle(cluster)


def test_a_pause_of_the_whole_machine_is_blamed_on_nobody(start_cluster, tiny_v3, baseline):
    short = dict.fromkeys(("worker_heartbeat", "router_heartbeat", "step_progress"), SHORT_TIMEOUT)
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD, env=timeouts(**short))
    call = Call(cluster.http, endless_request(2))
    call.read_to(3)
    workers = cluster.prefill + cluster.decode
    # The router wakes first, and finds no heartbeat waiting.
    with frozen(*workers), frozen(cluster.router):
        time.sleep(1.5 * SHORT_TIMEOUT)
    assert_goes_on_unchanged(cluster, call, baseline)
    assert not any("silent" in each.stderr for each in (cluster.router, *workers))
    assert all(each.running for each in workers)


def test_a_paused_router_evicts_no_healthy_worker(start_cluster, tiny_v3, baseline):
    env = timeouts(worker_heartbeat=SHORT_TIMEOUT)
    cluster = start_cluster(tiny_v3, worker_flags=ONE_THREAD, env=env)
    with frozen(cluster.router):
        time.sleep(1.5 * SHORT_TIMEOUT)
    assert ask_at_once(cluster.http, REQUESTS) == ask_at_once(baseline, REQUESTS)
    assert "silent" not in cluster.router.stderr


def test_a_leader_that_freezes_and_thaws_costs_a_request_one_try(start_cluster, tiny_v3, baseline):
    short = {"worker_heartbeat": SHORT_TIMEOUT, "rank_heartbeat": SHORT_TIMEOUT}
    cluster = start_cluster(tiny_v3, decode=0, worker_flags=ONE_THREAD, env=timeouts(**short))
    leader, follower = add_ranks(cluster, "decode", 2)
    with frozen(leader):
        call = Call(cluster.http, REQUESTS[0])
        wait_for(lambda: not listed(cluster, leader), "the eviction")
        assert follower.wait() == 1
    assert leader.wait() == 1
    successor = cluster.add_worker("decode")
    assert call.finish() == ask(baseline, REQUESTS[0])
    assert rank_metric(successor, "step_tokens_total") > 0
    assert metric(cluster.http, "request_migrations_total") <= 1
