"""`tandem bench` against real clusters."""

import json
import signal

import pytest

from support.bench import column, one_run, report
from support.process import only_error, run, wait_for

WAYS = {
    "grpc": lambda cluster: ("--server", cluster.grpc),
    "chat": lambda cluster: ("--url", cluster.url),
    "completions": lambda cluster: ("--url", f"{cluster.url}/v1/completions"),
}


@pytest.mark.parametrize("way", WAYS)
def test_lengths_are_exact_where_each_letter_is_a_token(tiny_cluster, way):
    load = ("--input-tokens", 201, "--output-tokens", 9, "--requests", 8, "--concurrency", 4)
    found = report(*WAYS[way](tiny_cluster), *load, "--device-hour-price", 2)
    (only,) = found["runs"]
    assert (found["model"], found["devices"]) == ("tiny", 1)
    assert column(only, "input_tokens") == [201] * 8
    assert column(only, "output_tokens") == [9] * 8


def test_lengths_are_exact_with_a_real_tokenizer_and_template(smollm_cluster):
    load = ("--input-tokens", 100, "--shared-prefix", 33, "--output-tokens", 5, "--requests", 3)
    result = one_run("--server", smollm_cluster.grpc, *load, "--rate", 50)
    assert column(result, "input_tokens") == [100] * 3
    assert column(result, "output_tokens") == [5] * 3


@pytest.mark.parametrize("way", WAYS)
def test_a_shared_prefix_hits_the_cache_except_in_a_runs_first_request(tiny_cluster, way):
    # With the template's opening, the prefix fills three pages of 64 and part of a fourth.
    load = ("--input-tokens", 400, "--shared-prefix", 200, "--output-tokens", 2, "--requests", 3)
    for result in report(*WAYS[way](tiny_cluster), *load, "--concurrency", "1,1")["runs"]:
        assert column(result, "cached_tokens") == [0, 192, 192]
        assert result["cache_hit_ratio"] == 384 / 1200


@pytest.mark.parametrize(
    ("way", "cause"), [("grpc", "gRPC INVALID_ARGUMENT"), ("chat", "HTTP 400")]
)
def test_a_prompt_past_the_context_fails_alone(tiny_cluster, tmp_path, way, cause):
    trace = tmp_path / "trace.jsonl"
    lines: list[dict] = [
        {"timestamp": 0, "input_length": length, "output_length": 2, "hash_ids": []}
        for length in (100, 5000, 120)
    ]
    trace.write_text("\n".join(map(json.dumps, lines)))
    result = one_run(*WAYS[way](tiny_cluster), "--replay", trace)
    assert column(result, "state") == ["completed", "failed", "completed"]
    assert result["failures"][0]["cause"] == cause
    assert "4096" in result["failures"][0]["first_message"]


@pytest.mark.parametrize("way", ["grpc", "chat"])
def test_a_wrong_model_or_field_is_named(tiny_cluster, way):
    server = WAYS[way](tiny_cluster)
    assert "other" in only_error(run("bench", *server, "--model", "other"))
    assert "temperature" in only_error(run("bench", *server, "--extra-body", '{"temperature":-1}'))


@pytest.mark.parametrize("way", ["grpc", "chat"])
def test_ctrl_c_frees_the_server(start_cluster, start, tiny_v3, way):
    cluster = start_cluster(tiny_v3, worker_flags=["--threads", 1])
    load = ("--input-tokens", 64, "--output-tokens", 100_000, "--concurrency", 3)
    bench = start("bench", *WAYS[way](cluster), *load, "--json")

    def placed():
        return next(each["requests"] for each in cluster.workers() if each["pool"] == "decode")

    wait_for(lambda: placed() == 3, "the load")
    assert bench.stop(signal.SIGINT) == 1
    assert json.loads(bench.stdout)["runs"][0]["unfinished"] == 3
    wait_for(lambda: placed() == 0, "the requests to be cancelled")
