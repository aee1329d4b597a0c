"""A worker's --metrics port, which liveness probes depend on."""

import urllib.request

from support.answers import rank_metric
from support.crowd import cap_memory, crowd, is_open, usage
from support.process import TIMEOUT, wait_for


def test_idle_connections_keep_no_probe_out(start_cluster, tiny_llama):
    [worker] = start_cluster(tiny_llama, prefill=0).decode
    address, threads = worker.ready["metrics"], usage(worker, "Threads")
    growth = cap_memory(worker, 256)
    with crowd(address, [b"", b"GET /ready HTTP/1.1\r\nX-Slow: "], 1100) as connections:
        with urllib.request.urlopen(f"http://{address}/ready", timeout=TIMEOUT) as reply:
            assert reply.status == 200
        assert rank_metric(worker, "requests_running") == 0
        # The probes did not just wait until the crowd had timed out.
        assert is_open(connections[-1])
        wait_for(lambda: sum(map(is_open, connections)) <= 256, "the oldest to be closed")
        # gRPC starts and ends a few threads by itself.
        assert usage(worker, "Threads") <= threads + 4
    assert growth() < 32 << 20
