"""What `tandem bench` sends and measures, against a server whose timings are known.

Times are bounded only by what had to happen first, so a slow machine cannot fail a test.
"""

import json
import threading
from itertools import combinations

import numpy as np
import pytest

from support.bench import SMALL, column, one_run, report
from support.process import TIMEOUT
from support.scripted import TEMPLATE_TOKENS, Scripted, answer


def shared_words(a, b):
    return [x == y for x, y in zip(a.words, b.words, strict=False)].index(False)


def test_latencies_lie_between_the_servers_own_times():
    with Scripted(lambda call: answer(call, first=0.1, gap=0.02)) as server:
        result = one_run("--url", server.url, *SMALL, "--requests", 6)
    assert min(column(result, "ttft_ms")) >= 100
    assert min(column(result, "latency_ms")) >= 160
    for before, request, after in zip(
        server.load, result["requests"][1:], server.load[2:], strict=False
    ):
        assert request["latency_ms"] <= (after.arrived - before.ended) * 1000
        assert request["tpot_ms"] == pytest.approx((request["latency_ms"] - request["ttft_ms"]) / 3)
    assert result["seconds"] >= server.load[-1].ended - server.load[0].arrived
    assert result["output_tokens_per_second"] == pytest.approx(24 / result["seconds"])
    for key in ("ttft_ms", "tpot_ms", "latency_ms"):
        values = column(result, key)
        percents = {"min": 0, "p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}
        expected = {name: np.percentile(values, percent) for name, percent in percents.items()}
        assert result[key] == pytest.approx(expected | {"mean": np.mean(values)})


def test_a_request_that_is_held_back_counts_from_its_planned_time():
    pace = ("--rate", 100, "--arrival-spread", 0, "--concurrency", 1)
    with Scripted(lambda call: answer(call, first=0.1)) as server:
        result = one_run("--url", server.url, *SMALL, *pace, "--requests", 8)
    assert column(result, "planned_seconds") == pytest.approx(np.arange(8) / 100, abs=1e-6)
    for index, request in enumerate(result["requests"]):
        # Each one before it took 100 ms, of which the plan allowed 10.
        assert request["send_delay_ms"] >= 90 * index
        assert request["ttft_ms"] >= request["send_delay_ms"] + 100
    assert "--concurrency holds them back" in result["notes"][-1]


@pytest.mark.parametrize("pace", [("--rate", 1000), ("--concurrency", 150)])
def test_requests_do_not_wait_for_each_other(pace):
    everyone = threading.Barrier(150, timeout=TIMEOUT)

    def when_all_are_open(call):
        everyone.wait()
        return answer(call)

    with Scripted(when_all_are_open) as server:
        result = one_run("--url", server.url, *SMALL, *pace, "--requests", 150)
    assert (result["completed"], result["failed"]) == (150, 0)


def test_a_closed_loop_holds_its_limit():
    with Scripted(lambda call: answer(call, first=0.02)) as server:
        one_run("--url", server.url, *SMALL, "--concurrency", 3, "--requests", 20)
    assert len(server.load) == 20
    for call in server.load:
        assert sum(other.arrived <= call.arrived < other.ended for other in server.load) <= 3


def test_a_duration_ends_the_sending_and_the_warm_up_is_not_counted():
    pace = ("--rate", 50, "--arrival-spread", 0, "--duration", 0.25, "--warmup", 3)
    with Scripted() as server:
        result = one_run("--url", server.url, *SMALL, *pace)
    assert (result["completed"], len(server.load)) == (13, 16)


def test_a_seed_repeats_the_load_and_runs_share_no_text():
    load = ("--input-spread", 0.3, "--output-tokens", 2, "--requests", 5, "--concurrency", "1,1")
    seen = []
    for seed in (7, 7, 8):
        with Scripted() as server:
            first, second = report("--url", server.url, *load, "--seed", seed)["runs"]
        assert column(first, "input_tokens") == column(second, "input_tokens")
        assert len(set(column(first, "input_tokens"))) > 1
        assert max(shared_words(*pair) for pair in combinations(server.load, 2)) < 5
        seen.append([call.body for call in server.load])
    assert seen[0] == seen[1] != seen[2]


def test_prompts_have_their_length_and_their_shared_prefix():
    load = ("--input-tokens", 300, "--shared-prefix", 200, "--prefixes", 3, "--seed", 1)
    with Scripted() as server:
        result = one_run("--url", server.url, *SMALL, *load, "--requests", 30)
    assert {len(call.words) + TEMPLATE_TOKENS for call in server.load} == {300}
    assert len({tuple(call.words[:200]) for call in server.load}) == 3
    assert len({tuple(call.words[:210]) for call in server.load}) == 30
    assert result["total_input_tokens"] == 9000


def test_a_trace_keeps_its_times_lengths_and_prefixes_when_scaled(tmp_path):
    lines = [
        {"timestamp": 9000, "input_length": 2000, "output_length": 8, "hash_ids": [1, 2, 3, 4]},
        {"timestamp": 9400, "input_length": 1600, "output_length": 12, "hash_ids": [1, 2, 5, 6]},
        {"timestamp": 10000, "input_length": 4000, "output_length": 400, "hash_ids": []},
    ]
    trace = tmp_path / "trace.jsonl"
    trace.write_text("".join(json.dumps(line) + "\n" for line in lines))
    scales = ("--time-scale", 0.1, "--length-scale", 0.25, "--concurrency", 1, "--seed", 1)
    limits = ("--max-input-tokens", 600, "--max-output-tokens", 10)
    with Scripted() as server:
        result = one_run("--url", server.url, "--replay", trace, *scales, *limits)
    assert column(result, "planned_seconds") == pytest.approx([0, 0.04, 0.1], abs=1e-6)
    assert column(result, "input_tokens") == [500, 400, 600]
    assert column(result, "output_tokens") == [2, 3, 10]
    a, b, c = server.load
    # Every prompt opens with the same word.
    assert (shared_words(a, b), shared_words(a, c)) == (1 + 256, 1)


def test_hits_prices_and_targets():
    prices = ("--price-input-hit", 1, "--price-input-miss", 10, "--price-output", 100)
    devices = ("--device-hour-price", 1800, "--devices", 4)
    with Scripted(lambda call: answer(call, first=0.05, cached=30)) as server:
        flags = ("--url", server.url, *SMALL, "--requests", 5, *prices, *devices)
        met = one_run(*flags, "--ttft-target", 1e6, "--tpot-target", 1e6)
        missed = one_run(*flags, "--ttft-target", 49)
    assert met["cache_hit_ratio"] == 0.75
    assert met["revenue_dollars"] == pytest.approx(5 * (30 * 1 + 10 * 10 + 4 * 100) / 1e6)
    assert met["cost_dollars"] == pytest.approx(2 * met["seconds"])
    assert (met["good_ratio"], missed["good_ratio"]) == (1, 0)
    assert met["good_requests_per_second"] == met["requests_per_second"]


@pytest.mark.parametrize(
    ("given", "path", "field"),
    [
        ("/", "/v1/chat/completions", "messages"),
        ("/openai/v2/?version=1", "/openai/v2/chat/completions?version=1", "messages"),
        ("/v1/chat/completions", "/v1/chat/completions", "messages"),
        ("/v1/completions", "/v1/completions", "prompt"),
    ],
)
def test_the_url_and_the_extra_body_shape_the_request(given, path, field):
    extra = '{"temperature": 0.5, "max_tokens": null, "ignore_eos": null}'
    with Scripted() as server:
        one_run("--url", server.url + given, *SMALL, "--requests", 1, "--extra-body", extra)
    (call,) = server.load
    assert call.path == path
    assert call.body == {
        field: call.body[field],
        "model": "scripted",
        "max_completion_tokens": 4,
        "temperature": 0.5,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
