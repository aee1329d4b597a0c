"""Crowds of connections that prove nothing, on a KV link and on the ports of a unit that forms."""

import pytest

from support.answers import ONE_THREAD, ask, random_request
from support.certificates import certify, issue
from support.crowd import HTTP2_GREETING, cap_memory, crowd, is_open, usage
from support.ports import listening_addresses, open_files
from support.process import wait_for
from support.units import held_port

REQUEST = random_request(1, prompt_tokens=70, max_tokens=4)
CROWD = 1100
# A port holds this many silent connections, and as many that have begun to prove themselves.
CAPACITY = 128


def await_thinning(connections, most):
    wait_for(lambda: sum(map(is_open, connections)) <= most, "the oldest to be closed")


def test_a_crowd_on_the_tcp_link_costs_no_thread_and_stops_no_request(start_cluster, tiny_v3):
    with held_port() as link:
        flags = ["--link", "tcp", *ONE_THREAD]
        cluster = start_cluster(tiny_v3, worker_flags=flags, decode_flags=["--link-address", link])
        decode = cluster.decode[0]
        cap_memory(decode, 128)
        threads, memory = usage(decode, "Threads"), usage(decode, "VmRSS")
        files = len(open_files(decode))
        with crowd(link, [b"", b"a"], CROWD) as connections:
            await_thinning(connections, CAPACITY)
            # gRPC starts and ends a few threads of its own.
            assert usage(decode, "Threads") <= threads + 4
            assert usage(decode, "VmRSS") < memory + 8 * 1024
            assert len(open_files(decode)) <= files + 2 * CAPACITY
            # Prefill opens its first connection only now.
            assert ask(cluster.http, REQUEST).finish_reason == "length"
    assert "tandem_request_migrations_total 0" in cluster.get("/metrics")
    times = decode.stderr.count("the tcp link closed connections that proved no credential")
    assert 1 <= times < CROWD / 20


@pytest.mark.parametrize("credential", ["none", "tokens", "certificates"])
def test_a_unit_forms_and_serves_among_crowds(start_cluster, tiny_v3, tmp_path, credential):
    flags: list[object] = []
    own_flags: list[list[object]] = [[], []]
    if credential == "tokens":
        # In the middle of a rotation, the two ranks send different tokens.
        own_flags = [["--cluster-token", "old,new"], ["--cluster-token", "new,old"]]
        flags = own_flags[0]
    authority = certify(tmp_path / "authority") if credential == "certificates" else None
    if authority:
        flags = [*issue(tmp_path / "member", authority).flags, "--tls-cluster-ca", authority.cert]
    cluster = start_cluster(
        tiny_v3,
        decode=0,
        router_flags=flags,
        worker_flags=[*flags, *ONE_THREAD],
        authority=authority.cert if authority else None,
    )
    with held_port() as leader, held_port() as metrics:
        unit = ["--ranks", 2, "--leader", leader]
        first = cluster.start_worker("decode", *unit, "--metrics", metrics, *own_flags[0])
        wait_for(lambda: leader in listening_addresses(first), "the leader's port")
        (mesh,) = listening_addresses(first) - {leader, metrics}
        # The third opening is the start of a TLS record.
        openings = [b"", HTTP2_GREETING[:-1], bytes([22, 3, 1, 16, 0])]
        with crowd(mesh, [b""], CROWD) as on_mesh, crowd(leader, openings, CROWD) as on_leader:
            await_thinning(on_mesh, CAPACITY)
            await_thinning(on_leader, 2 * CAPACITY)
            assert usage(first, "Threads") < 64
            cluster.add_worker("decode", *unit, "--rank", 1, *own_flags[1])
            assert mesh not in listening_addresses(first)
            # Another crowd displaces all that are unproven, and none of the ranks' connections.
            with crowd(leader, openings, 6 * CAPACITY):
                await_thinning(on_leader, 0)
                body = {"prompt": "1 2 3", "max_tokens": 4, "ignore_eos": True}
                assert cluster.post("/v1/completions", body)["usage"]["completion_tokens"] == 4
        assert [rank.running for rank in cluster.decode] == [True, True]
