"""tandem-node, which runs a machine's ranks."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from programs import DEPLOY, attempt, call

from support.answers import Call, ask, frozen, random_request
from support.cluster import Cluster
from support.front_end import TINY_V3
from support.process import Process, wait_for
from support.units import held_port


def test_each_rank_gets_its_number_its_port_and_the_flags(tmp_path):
    node = Path(shutil.copy(DEPLOY / "tandem-node", tmp_path))
    (tmp_path / "tandem").write_text('#!/bin/sh\nIFS="|"\necho "$*"\n')
    (tmp_path / "tandem").chmod(0o755)
    lines = call(node, 17, 8, "[::1]:9101", "decode", "--model", "a  *b").splitlines()
    assert sorted(lines) == [
        f"decode|--model|a  *b|--rank={rank}|--ranks-per-node=8|--metrics=[::1]:{port}"
        for rank, port in zip(range(136, 144), range(9101, 9109), strict=True)
    ]
    assert call(node, 0, 2, "host:0", "decode").count("--metrics=host:0\n") == 2


@pytest.mark.parametrize(
    "words", ["", "0 8 h:1", "$(INDEX) 8 h:1 decode", "0 0 h:1 decode", "08 8 h:1 x", "0 8 h x"]
)
def test_bad_arguments_get_the_usage(words):
    result = attempt(DEPLOY / "tandem-node", *words.split())
    assert result.returncode == 2
    assert result.stderr.startswith("usage: tandem-node NODE COUNT")


def half_a_unit(prefix, leader, ranks, node=0):
    flags = ["--model", TINY_V3, "--ranks", ranks, "--leader", leader, "--router", leader]
    return Process(node, 2, "127.0.0.1:0", "decode", *flags, program=prefix / "bin/tandem-node")


def test_a_rank_that_cannot_start_ends_the_others(prefix):
    with held_port() as leader, half_a_unit(prefix, leader, ranks=1) as node:
        assert node.wait() == 1
        assert "--rank 1 needs --ranks 2 or more" in node.stderr


def command_line(pid):
    """Empty for a process that has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 0), (signal.SIGKILL, -9)]
)
def test_no_rank_outlives_it(prefix, number, status):
    with held_port() as leader, half_a_unit(prefix, leader, ranks=4, node=1) as node:
        wait_for(lambda: node.stderr.count("cannot join the leader") >= 2, "the ranks to wait")
        children = Path(f"/proc/{node.pid}/task/{node.pid}/children").read_text().split()
        ranks = [pid for pid in children if command_line(pid).startswith(str(prefix))]
        assert len(ranks) == 2
        assert node.stop(number) == status
        wait_for(lambda: not any(map(command_line, ranks)), "the ranks to end")


def test_sigterm_to_the_node_and_to_its_rank_loses_no_request(prefix):
    request = random_request(1, prompt_tokens=20, max_tokens=100)
    with Cluster(TINY_V3, decode=0) as cluster:
        flags = ["decode", "--model", TINY_V3, "--router", cluster.join]
        with Process(0, 1, "127.0.0.1:0", *flags, program=prefix / "bin/tandem-node") as node:
            expected = ask(cluster.http, request)
            [rank] = [each["pid"] for each in cluster.workers() if each["pool"] == "decode"]
            with frozen(cluster.prefill[0]):
                call = Call(cluster.http, request)
                assert call.reply().status == 200
                os.kill(rank, signal.SIGTERM)
                wait_for(lambda: "is draining" in cluster.router.stderr, "the drain")
                node.send_signal(signal.SIGTERM)
                time.sleep(0.3)
                assert command_line(rank)
            assert call.finish() == expected
            assert node.wait() == 0
