"""The router picks a unit by the load of all its ranks, other routers' requests included."""

import pytest

from support.answers import ONE_THREAD, Call, ask, endless_request, random_request, rank_metric
from support.process import wait_for
from support.units import add_ranks


def total(ranks, name):
    return sum(rank_metric(rank, name) for rank in ranks)


def pages_seen_by(cluster, pool):
    return sum(each["kv_pages_used"] for each in cluster.workers() if each["pool"] == pool)


@pytest.mark.parametrize("same_router", [True, False])
def test_short_prompts_stay_out_of_a_long_ones_unit_while_another_is_idle(
    start_cluster, tiny_v3, same_router
):
    cluster = start_cluster(tiny_v3, prefill=0, decode=0, worker_flags=ONE_THREAD)
    other = cluster if same_router else start_cluster(tiny_v3, prefill=0, decode=0)
    routers = ["--router", ",".join({cluster.join, other.join})]
    cluster.add_worker("decode", *routers)
    # With such small steps, the long prompt outlasts the test.
    units = [add_ranks(cluster, "prefill", 2, *routers, "--chunk-tokens", 16) for _ in range(2)]
    document = Call(other.http, random_request(0, prompt_tokens=100_000, max_tokens=1))
    wait_for(lambda: pages_seen_by(cluster, "prefill") > 1500, "the long prompt to begin")
    idle = min(units, key=lambda unit: total(unit, "kv_pages_used"))
    for seed in range(8):
        ask(cluster.http, random_request(seed, prompt_tokens=10, max_tokens=2))
    assert [rank_metric(rank, "step_tokens_total") for rank in idle] == [40, 40]
    document.hang_up()


def test_answers_stay_out_of_a_unit_with_a_slow_rank_and_spread_over_the_other(
    start_cluster, tiny_v3
):
    cluster = start_cluster(tiny_v3, decode=0, worker_flags=ONE_THREAD)
    units = [add_ranks(cluster, "decode", 2) for _ in range(2)]
    calls = [Call(cluster.http, random_request(0, prompt_tokens=100_000, max_tokens=10))]
    wait_for(lambda: pages_seen_by(cluster, "decode") > 1500, "the long prompt's reservation")
    quiet = min(units, key=lambda unit: total(unit, "kv_pages_used"))
    for seed in range(4):
        calls.append(Call(cluster.http, endless_request(seed)))
        calls[-1].read_to(2)
    assert total(quiet, "requests_running") == 4
    assert all(rank_metric(rank, "requests_running") for rank in quiet)
    for call in calls:
        call.hang_up()
