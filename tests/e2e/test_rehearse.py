"""`tandem rehearse` on made-up traces, and what `tandem plan` takes from the same simulation."""

import json
import random
import re

import pytest
from pytest import approx

from support.plan import SIZES, V3, plan
from support.process import only_error, run

DEEPSEEK = (
    *("--model", V3, "--hardware", "H200", "--redundant-experts", 32),
    *("--prefill-ranks", 32, "--decode-ranks", 144, "--chunk-tokens", 2048, "--max-batch", 8),
)


def write_trace(path, requests):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    path.write_text("\n".join(json.dumps(dict(zip(keys, each, strict=True))) for each in requests))
    return path


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    """Ten requests a second, which share their first block. Two are past V3's context."""
    draw = random.Random(1)
    requests = []
    for i in range(600):
        tokens = 170_000 if i in (7, 300) else min(int(draw.lognormvariate(7.7, 1)) + 600, 60_000)
        blocks = [0, *range(1000 * i + 1, 1000 * i + -(-tokens // 512))]
        requests.append((100 * i, tokens, draw.randint(1, 60), blocks))
    return write_trace(tmp_path_factory.mktemp("trace") / "trace.jsonl", requests)


def rehearse(trace, *flags):
    result = run("rehearse", "--json", *DEEPSEEK, "--replay", trace, *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def report(trace):
    return rehearse(trace)


def test_prompts_past_the_context_are_dropped_and_the_rest_keep_a_pool_70_percent_busy(report):
    trace = report["trace"]
    assert (trace["requests"], trace["dropped_requests"]) == (598, 2)
    assert trace["context_tokens"] == 163_840
    assert max(report[pool]["busy_ratio"] for pool in ("prefill", "decode")) == approx(0.7)
    assert trace["requests_per_second"] == approx(10 * trace["speed_up"], rel=0.01)
    assert 0 < report["run"]["cache_hit_ratio"] <= trace["best_cache_hit_ratio"]


def test_a_unit_shares_a_long_prompt_and_its_ranks_are_evenly_loaded(report):
    # Its attention alone is 61 × 128 × 640 × 131,072² / 2 FLOPs, or 74 s at FlashMLA's rate.
    assert 74 / 32 < report["long_prompts"]["alone_seconds"] < 15
    assert report["long_prompts"]["short_prompts"] > 0
    assert 1 < report["reached"]["prefill_slowest_rank_ratio"] < 1.25
    for target, limit in report["limits"].items():
        assert report["met"][target] == (report["reached"][target] <= limit)


def test_without_context_parallelism_one_rank_computes_a_long_prompt(trace):
    found = rehearse(trace, "--context-parallel", "off")
    assert found["long_prompts"]["alone_seconds"] > 74
    assert found["met"]["prefill_slowest_rank_ratio"] is False


def test_a_pool_keeps_up_just_below_its_saturation_rate_and_never_passes_it(trace):
    def served(busy):
        found = rehearse(trace, "--busy", busy, "--repeat", 3, "--long-tokens", 0)
        rate = found["trace"]["requests"] / found["run"]["seconds"]
        return rate / found["prefill"]["saturation_requests_per_second"]

    assert served(0.9) == approx(0.9, rel=0.07)
    assert served(2) < 1


def test_a_second_prefill_unit_doubles_the_pool(trace, report):
    key = "saturation_requests_per_second"
    two = rehearse(trace, "--prefill", 2, "--long-tokens", 0)
    assert two["prefill"][key] == approx(2 * report["prefill"][key], rel=0.15)


def test_a_shorter_prompt_does_not_meet_the_target_for_128k(trace):
    found = rehearse(trace, "--max-context", 32768)
    assert found["long_prompts"]["alone_seconds"] < 15
    assert found["met"]["long_prompt_max_seconds"] is None


def test_one_seed_gives_one_report(trace, report):
    assert rehearse(trace, "--seed", 0) == report
    assert rehearse(trace, "--seed", 1)["tpot_ms"] != report["tpot_ms"]


def test_the_text_says_what_is_simulated_measured_and_assumed(trace):
    result = run("rehearse", *DEEPSEEK, "--replay", trace, "--rate", 20)
    assert result.stdout.startswith("All times and rates of this rehearsal are simulated.")
    for line in [
        r"requests per second +20(\.0)?",
        r"requests +measured +the trace.*",
        r"hardware rates +assumed +NVIDIA's data sheet",
        r"expert loads +assumed .*",
        r"busy, % of saturation +[\d.]+ +[\d.]+",
        r"prefill: slowest rank / mean rank +[\d.]+ +1.25 +(yes|no)",
        r"Note: The decode pool is mostly idle. With about --prefill \d+, .*",
    ]:
        assert re.search(f"^{line}$", result.stdout, re.MULTILINE), result.stdout


def test_one_request_of_one_token_needs_no_decode(tmp_path):
    found = rehearse(write_trace(tmp_path / "one", [(5, 1, 0, [])]), "--time-scale", 1)
    assert found["ttft_ms"]["max"] > 0
    assert found["tpot_ms"]["mean"] is None
    assert found["met"]["decode_slowest_rank_ratio"] is None


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--busy", 70], 2, "--busy: '70' is not a number from 0.001 to 2"),
        (["--busy", 0.5, "--rate", 3], 2, "--rate does not go with --busy"),
        (["--prefill", 0], 2, "--prefill: '0' is not"),
        (["--input-tokens", 5], 2, "rehearse has no flag --input-tokens"),
        (["--decode-ranks", 20], 1, "--decode-ranks 20: that is not a whole number of nodes of 8"),
        (["--prefill-ranks", 4], 1, "has 126.9 GB to use; give more --prefill-ranks"),
        (["--kv-memory", "120GB"], 1, "or a smaller --kv-memory"),
        (["--max-context", 100], 1, "every request is past the context of 100 tokens"),
        (["--model", SIZES / "qwen2.5-72b.json"], 1, "a model without experts runs on single"),
    ],
)
def test_bad_flags(trace, flags, status, words):
    assert words in only_error(run("rehearse", *DEEPSEEK, "--replay", trace, *flags), status)


@pytest.mark.parametrize(
    ("requests", "flags", "words"),
    [
        ([], [], "holds no requests"),
        ([(0, 5, 5, []), (1, 600, 5, [1])], [], ":2: 600 tokens need 2 hash_ids"),
        ([(3, 5, 5, [])] * 2, [], "all its requests come at once"),
        ([(0, 5, 5, []), (1e15, 5, 5, [])], ["--time-scale", 1], "must be in milliseconds"),
    ],
)
def test_bad_traces(tmp_path, requests, flags, words):
    trace = write_trace(tmp_path / "trace.jsonl", requests)
    assert words in only_error(run("rehearse", *DEEPSEEK, "--replay", trace, *flags), 1)


def test_a_trace_is_needed():
    assert "rehearse needs --replay FILE" in only_error(run("rehearse", *DEEPSEEK), 2)


def test_a_plan_predicts_what_a_rehearsal_of_its_pools_finds(trace):
    layout = (*DEEPSEEK[2:], "--mtp", 1, "--overlap", "on", "--rate", 60)
    lines = [line for line in trace.read_text().splitlines() if "170000," not in line]
    fitting = trace.with_name("fitting.jsonl")
    fitting.write_text("\n".join(lines))
    planned = plan(V3, *layout, "--replay", fitting)
    units = ("--prefill", planned["prefill"]["units"], "--decode", planned["decode"]["units"])
    found = rehearse(fitting, *layout, *units, "--long-tokens", 0)
    assert planned["prefill"]["latency_ms"] == approx(found["ttft_ms"]["mean"], rel=0.1)
    assert planned["basis"] == found["basis"]
    for pool in ("prefill", "decode"):
        assert planned[pool]["load_ratio"] == approx(found[pool]["busy_ratio"], rel=0.15)


def test_a_plan_waits_for_the_slowest_rank():
    layout = (*DEEPSEEK[2:], "--input-tokens", 8000, "--rate", 1000, "--mtp", 1, "--overlap", "off")
    equal, unequal = (plan(V3, *layout, "--input-spread", spread)["decode"] for spread in (0, 1.5))
    # The mean rank has the same work in both.
    assert equal["slowest_rank_ratio"] < 1.05
    assert unequal["slowest_rank_ratio"] > 1.3
    assert unequal["step_ms"] > 1.2 * equal["step_ms"]
    assert unequal["units"] >= equal["units"]
