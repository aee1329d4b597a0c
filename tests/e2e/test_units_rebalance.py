"""Experts move between real processes, from either source, and no answer changes by a bit."""

import shutil

import pytest

from support.answers import ONE_THREAD, ask
from support.checkpoints import negate_inside_experts
from support.cluster import FREE_PORTS, Cluster
from support.front_end import TINY_V3
from support.process import wait_for
from support.units import held_port, rank_pids, unit_metric

UNIT = ("--redundant-experts", 12, "--rebalance-steps", 4)
# Two layers of 32 + 12 slots.
SLOTS = 88
# Three FP8 matrices of 128 x 128, each with one scale.
EXPERT_BYTES = 3 * (128 * 128 + 4)
# Each repeats one token, so it keeps a few experts busy, and each keeps others busy.
REQUESTS = [
    {"prompt": [token] * 20, "max_tokens": 1, "temperature": 0, "logprobs": 3}
    for token in range(300, 900, 100)
]


@pytest.fixture(scope="module")
def alone():
    with Cluster(TINY_V3) as cluster:
        return [ask(cluster.http, request) for request in REQUESTS]


def shift_the_load_until(condition, what, http, expected):
    """Asks each request for several rounds of rebalancing, in turn."""
    turns = iter(range(10**6))

    def asked():
        index = next(turns) % len(REQUESTS)
        for _ in range(16):
            assert ask(http, REQUESTS[index]) == expected[index]
        return condition()

    wait_for(asked, what)


def experts_read(up, source):
    return unit_metric(up, "prefill", "rebalance_read_bytes_total", source=source) / EXPERT_BYTES


def test_both_sources_are_measured_and_only_moved_slots_are_read(start, alone):
    up = start("up", "--model", TINY_V3, *FREE_PORTS, "--prefill-ranks", 4, *UNIT)
    shift_the_load_until(
        lambda: min(experts_read(up, "peer"), experts_read(up, "checkpoint")) >= 4,
        "reads from both sources",
        up.ready["http"],
        alone,
    )

    def count(name, **labels):
        return unit_metric(up, "prefill", name, **labels)

    def read():
        return experts_read(up, "peer") + experts_read(up, "checkpoint")

    wait_for(lambda: count("rebalanced_slots_total") == read(), "the last step's metrics")
    # The warm-up's steps may be missing from the count, so allow one more round.
    rounds = count("step_seconds_count") / 4 // 4 + 1
    assert count("rebalanced_slots_total") <= rounds * (SLOTS // 10)
    assert count("rebalance_read_seconds_total", source="peer") > 0
    assert "will read experts from" not in up.stderr


@pytest.mark.parametrize("fate", ["deleted", "edited"])
def test_rebalancing_goes_on_without_the_checkpoint(start, tmp_path, alone, fate):
    model = shutil.copytree(TINY_V3, tmp_path / "model")
    up = start("up", "--model", model, *FREE_PORTS, "--prefill-ranks", 4, *UNIT)
    http, ranks = up.ready["http"], rank_pids(up, "prefill")
    if fate == "deleted":
        shutil.rmtree(model)
    else:
        negate_inside_experts(model)
    shift_the_load_until(lambda: experts_read(up, "peer") >= 30, "many moves", http, alone)
    assert experts_read(up, "checkpoint") == 0
    assert 1 <= up.stderr.count("will read experts from other ranks") <= len(ranks)
    assert "the experts stay where they are" not in up.stderr
    assert rank_pids(up, "prefill") == ranks


def test_ranks_that_pack_differently_do_not_copy_from_each_other(start_cluster):
    cluster = start_cluster(TINY_V3, prefill=0, worker_flags=ONE_THREAD)
    with held_port() as leader:
        unit = ["--ranks", 2, "--leader", leader, *UNIT, "--rebalance-source", "peer"]
        cluster.start_worker("prefill", *unit, "--isa", "reference")
        cluster.add_worker("prefill", *unit, "--rank", 1)

    def refused():
        for request in REQUESTS:
            ask(cluster.http, request)
        return any("has another --isa" in rank.stderr for rank in cluster.prefill)

    wait_for(refused, "a warning")
    assert [rank.running for rank in cluster.prefill] == [True, True]
