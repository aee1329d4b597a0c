"""A few of the soak's faults, with short timeouts. tests/e2e/soak.py makes hundreds."""

import pytest

from support.process import SHORT_TIMEOUT, timeouts
from support.soak import WEIGHTS, soak

QUICK = ["kill_rank", "cut_host", "drain_worker", "freeze_rank"]


@pytest.mark.parametrize(
    "kinds", [QUICK, pytest.param(list(WEIGHTS), marks=pytest.mark.long)], ids=["some", "all"]
)
def test_a_short_soak(kinds):
    heartbeats = dict.fromkeys(["worker", "router", "rank"], 2 * SHORT_TIMEOUT)
    limits = {f"{name}_heartbeat": seconds for name, seconds in heartbeats.items()}
    env = timeouts(**limits, kv_transfer=20, step_progress=10)
    assert soak([*kinds, "terminate_all"], 0, env).migrations > 0
