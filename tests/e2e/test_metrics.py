"""The router's metrics, as Prometheus' own parser reads them."""

import re
import time
from contextlib import closing

from support.answers import random_request
from support.front_end import ENDLESS, EXPECTED, FrontEnd, ask
from support.process import ROOT, wait_for

# FlashMLA's FP8 row, and tiny-v3's layers.
ROW_BYTES, LAYERS = 656, 3
# KV crosses the link in whole pages.
PAGE_TOKENS = 64


def test_counters_agree_with_the_requests_that_were_served():
    rows = EXPECTED[:6]
    prompts = sum(len(row["prompt_ids"]) for row in rows)
    pages = sum(-(-len(row["prompt_ids"]) // PAGE_TOKENS) for row in rows)
    answers = sum(len(row["answer_ids"]) for row in rows)
    with FrontEnd(worker_flags=["--link", "tcp", "--mtp", 0]) as front_end:
        for row in rows:
            front_end.chat(row["question"])
        front_end.refusal("/v1/chat/completions", b"{")
        front_end.await_metric("tandem_kv_transfer_seconds_count tcp", len(rows))
        wanted = {
            "requests_total completed": len(rows),
            "requests_total invalid": 1,
            "requests_total failed": 0,
            "prompt_tokens_total": prompts,
            "cached_prompt_tokens_total": 0,
            "generation_tokens_total": answers,
            "time_to_first_token_seconds_count": len(rows),
            "inter_token_latency_seconds_count": answers - len(rows),
            "request_duration_seconds_count": len(rows),
            "kv_transfer_bytes_total tcp": pages * PAGE_TOKENS * LAYERS * ROW_BYTES,
            "kv_transfer_bytes_total shm": 0,
            "mtp_draft_tokens_total": 0,
        }
        metrics = front_end.metrics()
    assert {name: metrics[f"tandem_{name}"] for name in wanted} == wanted
    parts = ("time_to_first_token", "inter_token_latency")
    total = sum(metrics[f"tandem_{part}_seconds_sum"] for part in parts)
    assert abs(metrics["tandem_request_duration_seconds_sum"] - total) < 1e-4


def test_gauges_follow_a_request():
    with FrontEnd(decode=2, worker_flags=["--kv-memory", "512MiB"]) as front_end:
        connection = front_end.send("/v1/chat/completions", ask("Hi", **ENDLESS))
        front_end.await_metric("tandem_requests_running", 1)
        wait_for(lambda: front_end.metrics()["vllm:kv_cache_usage_perc"], "decode to hold pages")
        metrics = front_end.metrics()
        assert 0 < metrics["tandem_kv_cache_usage_ratio decode"] < 0.5
        assert metrics["vllm:kv_cache_usage_perc"] == metrics["tandem_kv_cache_usage_ratio decode"]
        assert (metrics["vllm:num_requests_running"], metrics["vllm:num_requests_waiting"]) == (
            1,
            0,
        )
        assert (metrics["tandem_workers prefill"], metrics["tandem_workers decode"]) == (1, 2)

        front_end.prefill[0].kill()
        front_end.await_metric("tandem_workers prefill", 0)
        connection.close()
        front_end.await_metric("vllm:kv_cache_usage_perc", 0)
        front_end.send("/v1/chat/completions", ask("Hi"))
        front_end.await_metric("vllm:num_requests_waiting", 1)


def test_a_prompt_that_is_being_computed_is_running_and_not_waiting():
    # With a step for each token, a prompt lasts for many heartbeats.
    with FrontEnd(worker_flags=["--chunk-tokens", 1, "--prefix-cache", "off"]) as front_end:

        def gauges_before_the_first_token():
            first_tokens = front_end.metrics()["tandem_time_to_first_token_seconds_count"]
            with closing(front_end.send("/v1/completions", random_request(0, 4000, 2))):
                while True:
                    metrics = front_end.metrics()
                    # If this test was held up until then, it tries again.
                    if metrics["tandem_time_to_first_token_seconds_count"] > first_tokens:
                        return None
                    if metrics["vllm:num_requests_running"]:
                        return metrics
                    time.sleep(0.01)

        metrics = wait_for(gauges_before_the_first_token, "a prompt to count as running")
    assert metrics["vllm:num_requests_waiting"] == metrics["tandem_requests_waiting"] == 0
    assert metrics["vllm:num_requests_running"] == metrics["tandem_requests_running"] == 1


def test_drafts_are_counted_and_some_of_a_hot_story_are_rejected():
    def drafts():
        front_end.await_idle()
        metrics = front_end.metrics()
        return metrics["tandem_mtp_draft_tokens_total"], metrics["tandem_mtp_accepted_tokens_total"]

    with FrontEnd(worker_flags=["--mtp", 1]) as front_end:
        front_end.chat("Count from 8 to 32.")
        wait_for(lambda: drafts()[0], "drafts")
        verified, accepted = drafts()
        assert accepted == verified
        front_end.chat(
            "Tell a story about Kai.", temperature=1.7, seed=1, max_tokens=100, ignore_eos=True
        )
        wait_for(lambda: drafts()[0] > drafts()[1] > accepted, "rejected and accepted drafts")


def test_the_manual_lists_exactly_the_metrics_that_exist():
    manual = (ROOT / "docs/metrics.md").read_text()
    with FrontEnd("--price-output", 1, prefill=0, decode=0) as front_end:
        served = re.findall(r"^# TYPE (\S+)", front_end.get("/metrics"), re.MULTILINE)
    assert sorted(served) == sorted(
        re.findall(r"^\| `((?:tandem_|vllm:)\w+)`", manual, re.MULTILINE)
    )
