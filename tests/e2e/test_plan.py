"""`tandem plan`: its inputs and report, and that real workers are as it says."""

import json
import re
import struct

import pytest
from pytest import approx

from support.answers import ask, random_request, rank_metric
from support.hub import Hub
from support.plan import SIZES, V3, plan
from support.process import ROOT, run

HARDWARE = """\
name = "card"
memory-gbytes = 80
memory-gbytes-per-second = 3350
bf16-tflops = 989
fp8-tflops = 1979
ranks-per-node = 8
node-gbytes-per-second = 200
network-gbytes-per-second = 50
device-hour-price = 2
"""


def test_the_tables_name_bounds_flags_and_sources():
    load = ("--rate", 1000, "--tpot-target", 30, "--price-input-miss", 0.55, "--price-output", 2.19)
    result = run("plan", "--model", V3, "--hardware", "h800", *load)
    assert result.returncode == 0, result.stderr
    for line in [
        r"KV bytes per token in BF16 +70272",
        r"bound by +(arithmetic|network) +latency target",
        r"--kv-efficiency +0.9 +FlashMLA.*",
        r"margin over cost, % +\d+",
        r"Flags of tandem decode: --max-batch \d+ .*--ranks \d+.*",
    ]:
        assert re.search(f"^{line}$", result.stdout, re.MULTILINE), result.stdout


def test_money_follows_the_routers_price_flags():
    load = ("--rate", 100, "--input-tokens", 1000, "--output-tokens", 100, "--cache-hit-ratio", 0.4)
    prices = ("--price-input-hit", 1, "--price-input-miss", 2, "--price-output", 10)
    night = ("--off-peak", "18:00-06:00", "--off-peak-discount", 0.5)
    found = plan(V3, *load, *prices, *night, "--device-hour-price", 3)
    revenue = 100 * 3600 * (400 * 1 + 600 * 2 + 100 * 10) / 1e6 * 0.75
    cost = 3 * (found["prefill"]["devices"] + found["decode"]["devices"])
    assert found["money"] == approx(
        {
            "cost_dollars_per_hour": cost,
            "revenue_dollars_per_hour": revenue,
            "cost_dollars_per_million_output_tokens": cost / 36,
            "cost_profit_margin_ratio": (revenue - cost) / cost,
        }
    )
    assert plan(V3, "--hardware", "H200", *prices)["money"]["cost_profit_margin_ratio"] is None


def test_without_prices_there_is_a_cost_but_no_revenue():
    money = plan(V3, "--hardware", "H800")["money"]
    assert money["cost_dollars_per_hour"] > 0
    assert (money["revenue_dollars_per_hour"], money["cost_profit_margin_ratio"]) == (None, None)


def test_a_model_that_needs_tensor_parallelism_gets_a_warning_and_no_flags():
    found = plan(SIZES / "llama-3.1-405b.json")
    # 812 GB of weights, on devices of 80 GB.
    assert found["decode"]["ranks"] >= 16
    assert found["decode"]["flags"] == ""
    assert found["notes"][0].startswith("tandem cannot run this plan")


@pytest.mark.parametrize(
    "document",
    [
        HARDWARE,
        HARDWARE + 'base = "GPU"',
        "\ufeff# Ours\r\n" + HARDWARE.replace("\n", "\r\n").replace("-", "_").replace("80", "80.0"),
        'name = "card"\nbase = "H100"\nnode-gbytes-per-second = 200\ndevice-hour-price = 2',
    ],
)
def test_a_hardware_file_equals_the_hardware_that_it_describes(tmp_path, document):
    (tmp_path / "card.toml").write_bytes(document.encode())
    expected = plan(V3, "--rate", 500)
    expected["hardware"]["name"] = "card"
    expected["basis"]["hardware rates"]["source"] = "the hardware file"
    assert plan(V3, "--rate", 500, "--hardware", tmp_path / "card.toml") == expected


def test_a_flag_overrides_a_files_assumption_and_both_take_effect(tmp_path):
    (tmp_path / "card.toml").write_text(HARDWARE + "utilization = 0.2")
    flags = ("--hardware", tmp_path / "card.toml", "--rate", 1e5)
    for more, value, source in [
        ((), 0.2, "the hardware file"),
        (("--utilization", 0.5), 0.5, "given"),
    ]:
        found = plan(V3, *flags, *more)
        assert found["assumptions"]["utilization"] == {"value": value, "source": source}
        assert found["decode"]["load_ratio"] == approx(value, rel=0.05)


def test_a_trace_gives_rate_lengths_and_hits(tmp_path):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    requests = [(1000, 1024, 10, [1, 2]), (1500, 1500, 20, [1, 3, 4]), (5000, 1024, 60, [1, 2])]
    trace = tmp_path / "trace.jsonl"
    trace.write_text("\n".join(json.dumps(dict(zip(keys, each, strict=True))) for each in requests))
    load = plan(V3, "--replay", trace)["workload"]
    assert (load["requests_per_second"], load["output_tokens"]) == (0.5, 30)
    assert load["input_tokens"] == approx(3548 / 3)
    # A prompt that is all known still computes its last page.
    assert load["cache_hit_ratio"] == approx((512 + 960) / 3548)
    load = plan(V3, "--replay", trace, "--rate", 7, "--cache-hit-ratio", 0.1)["workload"]
    assert (load["requests_per_second"], load["cache_hit_ratio"]) == (7, approx(0.1))


def test_what_a_config_leaves_out_is_as_in_transformers(tmp_path):
    left_out = re.compile("lora_rank|head_dim|group|first_k|shared|nextn")
    config = {
        key: size for key, size in json.loads(V3.read_text()).items() if not left_out.search(key)
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    found, expected = plan(tmp_path), plan(V3)
    assert (found["prefill"], found["decode"]) == (expected["prefill"], expected["decode"])


def test_a_name_downloads_only_the_config(tiny_llama, tmp_path):
    with Hub("acme/tiny", tmp_path / "cache") as hub:
        hub.publish(tiny_llama)
        result = run("plan", "--json", "--model", hub.name, "--hardware", "H800", env=hub.env)
        assert hub.downloaded == {"config.json"}
    assert json.loads(result.stdout)["decode"] == plan(tiny_llama)["decode"]


@pytest.mark.parametrize("name", ["llama3", "qwen2", "qwen3", "v2-lite", "kimi-k2"])
def test_parameters_are_those_of_the_checkpoints_matrices(name):
    folder = ROOT / "tests/data/generated" / name
    parameters = 0
    for shard in folder.glob("*.safetensors"):
        data = shard.read_bytes()
        for key, tensor in json.loads(data[8 : 8 + struct.unpack("<Q", data[:8])[0]]).items():
            if key.endswith(".weight") and len(tensor["shape"]) == 2:
                parameters += tensor["shape"][0] * tensor["shape"][1]
    assert plan(folder)["model"]["parameters"] == parameters


@pytest.mark.parametrize(
    ("model", "kv_dtype"), [("tiny_llama", "bf16"), ("tiny_llama", "fp8"), ("tiny_v3", "fp8")]
)
def test_workers_start_with_the_plans_flags_and_have_its_kv(
    request, start_cluster, model, kv_dtype
):
    folder = request.getfixturevalue(model)
    memory = ("--kv-memory", "16MiB")
    found = plan(
        folder,
        "--hardware",
        "local",
        "--threads",
        1,
        "--kv-dtype",
        kv_dtype,
        "--mtp",
        1,
        "--max-batch",
        8,
        "--chunk-tokens",
        256,
        *memory,
    )
    cluster = start_cluster(
        folder,
        worker_flags=memory,
        prefill_flags=found["prefill"]["flags"].split(),
        decode_flags=found["decode"]["flags"].split(),
    )
    assert ask(cluster.http, random_request(0)).usage
    for worker in cluster.workers():
        assert worker["kv_pages_total"] == found[worker["pool"]]["kv_tokens"] // 64


def test_a_real_workers_weights_are_as_planned(smollm, smollm_cluster):
    loaded = rank_metric(smollm_cluster.decode[0], "weight_bytes")
    assert plan(smollm)["decode"]["weight_bytes"] == approx(loaded, rel=0.02)


def test_drafts_are_left_out_where_they_cost_prefill_more_than_they_save():
    load = ("--rate", 1000, "--input-tokens", 16000, "--output-tokens", 200)
    free, *fixed = (plan(V3, *load, "--mtp", drafts) for drafts in ("auto", 0, 1))

    def devices(found):
        return found["prefill"]["devices"] + found["decode"]["devices"]

    assert devices(free) == devices(fixed[0]) < devices(fixed[1])


def test_flags_carry_the_given_formats_and_the_kv_memory_that_fits(tmp_path):
    found = plan(V3, "--kv-memory", "200GiB", "--dispatch-dtype", "bf16", "--weights", "int8")
    flags = found["decode"]["flags"]
    assert f"--kv-memory {found['decode']['kv_bytes']:.0f} --dispatch-dtype bf16" in flags
    assert "--weights" not in flags
    assert "less room than --kv-memory" in found["notes"][-1]
    assert "the checkpoint must be in FP8" in found["notes"][-2]
    (tmp_path / "cpu.toml").write_text(HARDWARE + 'base = "cpu"')
    found = plan(V3, "--hardware", tmp_path / "cpu.toml", "--weights", "int8")
    assert "--weights int8" in found["prefill"]["flags"]
