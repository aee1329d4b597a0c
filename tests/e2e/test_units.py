"""Units of several ranks as real processes: their answers, layout, traffic and trace."""

import contextlib
import itertools
import json
import re
import shutil
import time
from pathlib import Path

import pytest

from support.answers import ask, ask_at_once, ask_together, metric, random_request
from support.cluster import FREE_PORTS, Cluster
from support.front_end import EXPECTED, TINY_V3
from support.process import wait_for
from support.units import rank_pids, unit_metric, workers

REQUESTS = [random_request(seed, max_tokens=2 + seed % 7) for seed in range(12)]
REQUESTS.append(random_request(12, prompt_tokens=700, max_tokens=4))


@pytest.fixture(scope="module")
def alone():
    with Cluster(TINY_V3) as cluster:
        return ask_at_once(cluster.http, REQUESTS)


@pytest.fixture
def up(start):
    def start_up(flags, model=TINY_V3):
        process = start("up", "--model", model, *FREE_PORTS, *flags.split())
        return process, process.ready["http"]

    return start_up


@pytest.mark.parametrize(
    "flags",
    [
        "--prefill-ranks 2 --decode-ranks 4 --overlap on --mtp 2",
        "--prefill-ranks 4 --decode-ranks 3 --ranks-per-node 2 --overlap off --mtp 0 --link tcp",
        "--prefill-ranks 6 --decode-ranks 6 --redundant-experts 4 --rebalance-steps 1",
        pytest.param(
            "--prefill-ranks 32 --ranks-per-node 8 --redundant-experts 32 --decode-ranks 8",
            marks=pytest.mark.long,
        ),
        pytest.param(
            "--prefill-ranks 32 --decode-ranks 32 --overlap on --rebalance-steps 2",
            marks=pytest.mark.long,
        ),
    ],
)
def test_any_layout_gives_the_bits_of_one_rank(up, alone, flags):
    process, http = up(flags)
    assert ask_together(http, REQUESTS, rank_pids(process, "prefill")) == alone
    case = EXPECTED[0]
    assert ask(http, {"prompt": case["prompt_ids"], "temperature": 0}).text == case["answer"]
    for pool, worker in workers(process).items():
        ranks = int(re.findall(rf"--{pool}-ranks (\d+)", flags)[0])
        assert (worker["ranks"], len(set(worker["metrics"]))) == (ranks, ranks)
        # The warm-up is not counted, so these ranks have had requests.
        busy = [each for each in worker["metrics"] if metric(each, "rank_step_tokens_total")]
        assert len(busy) >= min(ranks, 8)
    wait_for(lambda: not any(each["kv_pages_used"] for each in workers(process).values()), "pages")


def test_the_reference_layout_sends_a_token_once_to_each_of_four_nodes(up, tmp_path):
    model = shutil.copytree(TINY_V3, tmp_path / "v3", ignore=shutil.ignore_patterns("model*"))
    config = json.loads((model / "config.json").read_text())
    config |= {"n_routed_experts": 256, "num_experts_per_tok": 8, "topk_group": 4}
    (model / "config.json").write_text(json.dumps(config))
    process, http = up(
        "--random-weights --prefill-ranks 32 --ranks-per-node 4 --redundant-experts 32 "
        "--rebalance-steps 1 --mtp 0",
        model,
    )
    layouts = re.findall(r"rank (\d+) of 32, with 8 routed experts and 1 redundant", process.stderr)
    assert sorted(map(int, layouts)) == list(range(32))

    def count(name, **labels):
        return unit_metric(process, "prefill", name, **labels)

    def rebalanced():
        ask_at_once(http, [random_request(seed, 100, 1) for seed in range(8)])
        return count("rebalanced_layers_total") >= 2 * 32

    # A round routes about 800 tokens, and some go to fewer than four nodes, so ask at least twice.
    rebalanced()
    wait_for(rebalanced, "both layers to be placed anew")
    by_nodes = [count("dispatched_tokens_total", nodes=str(nodes)) for nodes in range(1, 9)]
    assert by_nodes[3] > 800
    assert by_nodes[4:] == [0, 0, 0, 0]
    assert count("dispatch_rows_total", to="other_node") == count("dispatch_other_nodes_total") > 0
    assert count("dispatch_rows_total", to="own_node") > 0


def test_a_rebalance_lowers_the_imbalance_and_changes_no_bit(up):
    process, http = up("--prefill-ranks 4 --redundant-experts 12 --rebalance-steps 6")
    request = {"prompt": [300] * 60, "max_tokens": 1, "temperature": 0}
    first = ask(http, request)

    def imbalance():
        return metric(http, "expert_imbalance_ratio", pool="prefill")

    def imbalance_after_a_request():
        assert ask(http, request) == first
        return imbalance()

    # With the two steps of the warm-up, these end the first period and no more.
    for _ in range(4):
        imbalance_after_a_request()
    wait_for(lambda: imbalance() > 1.3, "the skew to show")
    wait_for(lambda: imbalance_after_a_request() < 1.1, "the imbalance to fall")
    assert unit_metric(process, "prefill", "rebalanced_layers_total") >= 4


def test_decode_tries_overlap_with_the_default_flags_and_changes_no_bit(up):
    requests = [random_request(seed, prompt_tokens=10, max_tokens=100) for seed in range(6)]
    with Cluster(TINY_V3) as cluster:
        expected = ask_at_once(cluster.http, requests)
    process, http = up("--prefill-ranks 2 --decode-ranks 2")
    assert ask_together(http, requests, rank_pids(process, "prefill")) == expected
    for micro_batches in ("1", "2"):
        steps = unit_metric(process, "decode", "unit_steps_total", micro_batches=micro_batches)
        assert steps >= 2 * 4


def test_an_idle_unit_neither_steps_nor_spins(up):
    process, http = up("--prefill-ranks 2 --decode-ranks 4")
    ask(http, REQUESTS[3])
    wait_for(lambda: not workers(process)["decode"]["kv_pages_used"], "the unit to be idle")

    def work():
        stats = [Path(f"/proc/{pid}/stat").read_text() for pid in rank_pids(process, "decode")]
        ticks = sum(int(field) for stat in stats for field in stat.split()[13:15])
        return ticks, unit_metric(process, "decode", "step_seconds_count")

    ticks, steps = work()
    time.sleep(2)
    # A tick is 10 ms, so one rank that spins would take up to 200. Each rank may have been
    # in the answer's last step still.
    assert work() == (pytest.approx(ticks, abs=20), pytest.approx(steps, abs=4))


def read_trace(path):
    """None while a step is being added."""
    with contextlib.suppress(json.JSONDecodeError):
        return json.loads(path.read_text())


def test_the_trace_shows_one_micro_batch_computing_during_the_others_all_to_all(up, tmp_path):
    _, http = up(f"--prefill-ranks 2 --overlap on --mtp 0 --trace {tmp_path}/steps.json")
    seeds = itertools.count()

    # On busy cores, the thread that sends may get its turn only after the attention.
    def a_round_overlaps():
        ask_at_once(http, [random_request(next(seeds), 400, 1) for _ in range(2)])
        events = wait_for(lambda: read_trace(tmp_path / "steps-prefill0.json"), "a whole trace")
        names = {each["args"]["name"] for each in events if each["ph"] == "M"}
        assert names == {"rank 0", "rank 1", "compute", "exchange"}
        spans = [each for each in events if each["ph"] == "X"]
        for track in {each["tid"] for each in spans}:
            own = sorted((each["ts"], each["dur"]) for each in spans if each["tid"] == track)
            assert all(a + length <= b + 0.01 for (a, length), (b, _) in itertools.pairwise(own))
        return any(
            a["ts"] < b["ts"] + b["dur"] and b["ts"] < a["ts"] + a["dur"] and a["pid"] == b["pid"]
            for a in spans
            if a["name"] == "dispatch A"
            for b in spans
            if b["name"] == "attention B"
        )

    wait_for(a_round_overlaps, "a dispatch during the other micro-batch's attention")
