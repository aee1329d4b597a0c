"""Units whose ranks disagree, die, freeze, are cut off or are drained."""

import contextlib
import os
import signal
import time

import pytest

from support.answers import Call, ask, await_idle, await_rank_metric, frozen, random_request
from support.cluster import FREE_PORTS
from support.network import TOKEN, Network
from support.process import SHORT_TIMEOUT, only_error, run, timeouts, wait_for
from support.units import held_port, rank_pids, workers

REQUEST = random_request(1, prompt_tokens=70, max_tokens=300)


def start_unit(cluster, pool, leader, ranks):
    flags = ["--ranks", ranks, "--leader", leader]
    return [cluster.start_worker(pool, *flags, "--rank", rank) for rank in range(ranks)]


def ids(cluster):
    return [worker["id"] for worker in cluster.workers()]


@pytest.mark.parametrize(
    ("fault", "victim", "cause"),
    [
        ("kill", 2, "rank 2"),
        ("kill", 0, "rank 0"),
        ("freeze", 1, f"rank 1 was silent for {SHORT_TIMEOUT} s"),
        ("freeze", 0, "rank 0 does not answer"),
        ("cut", 2, f"rank 2 was silent for {SHORT_TIMEOUT} s"),
    ],
)
def test_a_unit_across_hosts_leaves_whole_and_rejoins(start_cluster, tiny_v3, fault, victim, cause):
    with Network(4) as network, network.on(0):
        join = ["--join", f"{network.address(0)}:0"]
        # Only the router can notice that the leader has frozen. The ranks notice the other faults.
        short = {"worker_heartbeat": SHORT_TIMEOUT} if (fault, victim) == ("freeze", 0) else {}
        env = TOKEN | timeouts(rank_heartbeat=SHORT_TIMEOUT, **short)
        cluster = start_cluster(tiny_v3, decode=0, router_flags=join, env=env)

        def start_ranks():
            flags = ["--ranks", 3, "--leader", f"{network.address(1)}:7000", "--ranks-per-node", 1]
            for rank in range(3):
                with network.on(rank + 1):
                    cluster.start_worker("decode", *flags, "--rank", rank)
            assert len({each.ready["id"] for each in cluster.decode[-3:]}) == 1
            return cluster.decode[-3:]

        ranks = start_ranks()
        expected = ask(cluster.http, REQUEST)
        call = Call(cluster.http, REQUEST | {"max_tokens": 100_000})
        call.read_to(5)
        with network.cut_off(victim + 1) if fault == "cut" else contextlib.nullcontext():
            if fault != "cut":
                ranks[victim].send_signal(signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
            wait_for(lambda: len(ids(cluster)) == 1, "the unit to leave its pool")
            for rank in ranks[:victim] + ranks[victim + 1 :]:
                assert rank.wait() == 1
                assert cause in rank.stderr.split("tandem: error: the unit broke up: ")[1]
            ranks[victim].send_signal(signal.SIGCONT)
            assert ranks[victim].wait() != 0
            if fault == "freeze":
                # It names itself, and none of the ranks that left because of it.
                own_cause = ranks[victim].stderr.split("tandem: error: the unit broke up: ")[1]
                assert own_cause.startswith(
                    (f"rank {victim} was paused", f"rank {victim} was silent")
                )

        start_ranks()
        call.read_to(300)
        assert call.answer.logprobs[:300] == expected.logprobs
        call.hang_up()


def test_a_cluster_that_is_paused_as_a_whole_goes_on(start_cluster, tiny_v3):
    """As when its virtual machine is frozen."""
    env = timeouts(rank_heartbeat=SHORT_TIMEOUT, kv_transfer=SHORT_TIMEOUT)
    cluster = start_cluster(tiny_v3, decode=0, env=env)
    with held_port() as leader:
        ranks = start_unit(cluster, "decode", leader, 3)
        expected = ask(cluster.http, REQUEST)
        call = Call(cluster.http, REQUEST)
        call.read_to(2)
        with frozen(cluster.router, *cluster.prefill, *ranks):
            time.sleep(2 * SHORT_TIMEOUT)
        assert call.finish() == expected
        assert ask(cluster.http, REQUEST) == expected
        assert [rank.running for rank in ranks] == [True] * 3
    assert "tandem_request_migrations_total 0" in cluster.get("/metrics")


def test_up_restarts_a_unit_with_a_frozen_rank(start, tiny_v3):
    env = timeouts(rank_heartbeat=SHORT_TIMEOUT)
    up = start("up", "--model", tiny_v3, "--prefill-ranks", 3, *FREE_PORTS, env=env)
    expected, before = ask(up.ready["http"], REQUEST), rank_pids(up, "prefill")
    os.kill(before[1], signal.SIGSTOP)
    assert ask(up.ready["http"], REQUEST) == expected
    assert not set(rank_pids(up, "prefill")) & set(before)
    assert wait_for(lambda: workers(up).get("prefill"), "the new unit")["ranks"] == 3


@pytest.mark.parametrize("signalled", [0, 2])
def test_one_sigterm_drains_the_whole_unit(start_cluster, tiny_v3, signalled):
    cluster = start_cluster(tiny_v3, decode=0)
    with held_port() as leader:
        ranks = start_unit(cluster, "decode", leader, 3)
        expected = ask(cluster.http, REQUEST)
        call = Call(cluster.http, REQUEST)
        call.read_to(2)
        ranks[signalled].send_signal(signal.SIGTERM)
        assert call.finish() == expected
        assert [rank.wait() for rank in ranks] == [0, 0, 0]
    assert "tandem_request_migrations_total 0" in cluster.get("/metrics")


def test_a_unit_frees_what_a_dead_router_had_asked_for(start_cluster, tiny_v3):
    cluster = start_cluster(tiny_v3, decode=0)
    with held_port() as leader:
        ranks = start_unit(cluster, "decode", leader, 2)
        calls = [Call(cluster.http, REQUEST | {"max_tokens": 100_000}) for _ in range(3)]
        for call in calls:
            call.read_to(2)
        cluster.router.kill()
        for rank in ranks:
            await_rank_metric(rank, "kv_pages_used", 0)
        for call in calls:
            call.hang_up()


def test_ranks_that_disagree_are_refused_and_the_unit_still_forms(
    start_cluster, tiny_v3, tiny_llama
):
    cluster = start_cluster(tiny_v3, decode=0)
    with held_port() as leader:
        unit = ["--ranks", 2, "--leader", leader]
        cluster.start_worker("decode", *unit)
        cases: list[tuple[str, list[object], str]] = [
            ("decode", ["--model", tiny_llama], "the fingerprint of --model is "),
            ("decode", ["--ranks", 3], "--ranks is 3, not 2"),
            (
                "decode",
                ["--overlap", "on", "--mtp", 2],
                "--mtp is 2, not auto; --overlap is on, not",
            ),
            ("decode", ["--kv-dtype", "bf16"], "--kv-dtype is "),
            ("decode", ["--redundant-experts", 2], "--redundant-experts is 2, not 0"),
            ("prefill", [], "the pool is prefill, not decode"),
        ]
        for command, flags, difference in cases:
            message = only_error(run(command, "--model", tiny_v3, *unit, "--rank", 1, *flags))
            assert message.startswith(f"--leader {leader}: rank 1 differs from the leader: ")
            assert difference in message
        cluster.add_worker("decode", *unit, "--rank", 1, "--kv-dtype", "fp8")
        assert ask(cluster.http, REQUEST).finish_reason == "length"
        await_idle(cluster)


def test_a_rank_that_cannot_start_tells_all_why(start_cluster, tiny_v3):
    cluster = start_cluster(tiny_v3, prefill=0, decode=0)
    with held_port() as leader:
        unit = ["--ranks", 2, "--leader", leader]
        cluster.start_worker("decode", *unit)
        cluster.start_worker("decode", *unit, "--rank", 1, "--kv-memory", "1KiB")
        for rank in cluster.decode:
            assert rank.wait() == 1
            assert "the unit broke up: rank 1: --kv-memory: 1024 bytes hold no page" in rank.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("decode --ranks 2", "--ranks 2 needs --leader"),
        ("decode --ranks 2 --rank 2 --leader 127.0.0.1:1", "--rank 2 needs --ranks 3 or more"),
        ("decode --ranks 2 --leader 0.0.0.0:1", "--leader must be an address that all ranks reach"),
        ("up --prefill-ranks 6 --ranks-per-node 4", "4 does not divide a unit of 6 ranks"),
        ("up --ranks 2", "give --prefill-ranks and --decode-ranks"),
        ("decode --trace /proc/none/t.json", "--trace: cannot write /proc/none/t.json"),
    ],
)
def test_flags_that_do_not_go_together(tiny_v3, arguments, message):
    assert message in only_error(run(*arguments.split(), "--model", tiny_v3))
