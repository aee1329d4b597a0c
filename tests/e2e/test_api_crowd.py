"""More streams than the router writes to directly."""

import json
import subprocess

from support.cluster import FREE_PORTS
from support.process import BUILD, ROOT, TIMEOUT


def test_300_streams_each_get_their_own_text(start, tiny_llama):
    """router_load fails unless each client gets what its worker said, and then the finish."""
    router = start("router", "--model", tiny_llama, *FREE_PORTS)
    workers, clients, prompt, answer, step_us, probes = 2, 300, 16, 20, 2000, 1
    command = [BUILD / "bench/router_load", tiny_llama, ROOT / "LICENSE", router.pid]
    command += [router.ready["grpc"], router.ready["join"]]
    command += [workers, clients, prompt, answer, step_us, probes]
    figures = json.loads(subprocess.check_output(list(map(str, command)), timeout=TIMEOUT))
    assert clients <= figures["messages"] <= clients * (answer - 1)
