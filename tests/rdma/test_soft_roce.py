"""The rdma link over real verbs, on the kernel's soft-RoCE driver."""

import json
import re
import shlex
import sys
from dataclasses import asdict

import pytest
from guest import run_in_guest
from serve_in_guest import FLAGS, LONG, MODEL, SHORT

from support.answers import ask_at_once
from support.cluster import Cluster
from support.process import BUILD

pytestmark = pytest.mark.heavy

SCRIPT = f"""build={shlex.quote(str(BUILD))}
"$build/tests/transport/transport_test" --gtest_filter='*/rdma:AutoLink.*' || true
cuda=$build/tests/cuda
LD_LIBRARY_PATH=$cuda/emulator "$cuda/cuda_test" --gtest_filter='GpuLink*' || true
TANDEM_BUILD=$build PYTHONPATH=tests/e2e {shlex.quote(sys.executable)} tests/rdma/serve_in_guest.py
"""


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    text = run_in_guest(SCRIPT, tmp_path_factory.mktemp("guest"))
    print(text)
    return text


def test_the_link_passes_what_every_link_must(console):
    begun = re.findall(r"\[ RUN +\] \S*?((?:Links/EachLink|AutoLink)\S+)", console)
    assert len([name for name in begun if name.endswith("/rdma")]) >= 18
    assert [
        name for name in begun if not re.search(rf"OK \] \S*?{re.escape(name)} ", console)
    ] == []


def test_a_gpus_pages_go_through_pinned_memory(console):
    gpu_tests = console[console.index("GpuLink") :]
    assert "the card cannot reach the GPU, so KV goes through pinned memory" in gpu_tests
    assert re.search(r"OK \] \S*GpuLink", console)


def test_answers_equal_those_over_tcp_though_peers_are_killed_in_mid_transfer(console):
    assert "the script ended with 0" in console
    with Cluster(MODEL, worker_flags=[*FLAGS, "--link", "tcp"]) as cluster:
        expected = [asdict(answer) for answer in ask_at_once(cluster.http, [*SHORT, LONG])]
    assert json.loads(re.findall(r"answers: (.*)", console)[0]) == expected
