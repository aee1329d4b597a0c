"""The real binary on the emulated GPU, and where there is no GPU."""

import json
import re
from statistics import mean

import pytest

from support.answers import ask, ask_at_once, await_idle, metric, random_request
from support.cluster import FREE_PORTS
from support.front_end import EXPECTED, TINY_V3
from support.gpu import emulated
from support.process import only_error, run, wait_for
from support.units import held_port, unit_metric

pytestmark = pytest.mark.heavy


def greedy(case):
    return {"prompt": case["prompt_ids"], "temperature": 0, "max_tokens": 150, "logprobs": 3}


@pytest.mark.parametrize(
    ("tier", "kv_dtype", "link", "cases"),
    [
        pytest.param("sm90", "fp8", "shm", EXPECTED[::8], id="sm90"),
        pytest.param("sm80", "bf16", "tcp", EXPECTED[::8], id="sm80"),
        pytest.param("sm90", "fp8", "shm", EXPECTED, id="sm90-more", marks=pytest.mark.long),
        pytest.param("sm80", "bf16", "tcp", EXPECTED[::4], id="sm80-more", marks=pytest.mark.long),
    ],
)
def test_tiny_v3_gives_the_expected_answers(start_cluster, tier, kv_dtype, link, cases):
    flags = ["--device", "cuda", "--isa", tier, "--kv-dtype", kv_dtype, "--link", link, "--mtp", 1]
    cluster = start_cluster(TINY_V3, worker_flags=flags, env=emulated(tier))
    assert f"on cuda emulated GPU, {tier}:" in cluster.decode[0].stderr
    answers = ask_at_once(cluster.http, map(greedy, cases))
    assert [answer.text for answer in answers] == [case["answer"] for case in cases]
    errors = [
        abs(ours - theirs)
        for answer, case in zip(answers, cases, strict=True)
        for best, expected in zip(answer.logprobs, case["top_logprobs"], strict=True)
        for ours, theirs in zip(sorted(best.values(), reverse=True), expected, strict=True)
    ]
    assert mean(errors) < 0.05
    await_idle(cluster)
    drafts = sum(len(case["answer_ids"]) // 2 for case in cases)
    assert metric(cluster.decode[0].ready["metrics"], "rank_mtp_accepted_tokens_total") == drafts


@pytest.mark.parametrize(
    "flags",
    [
        "--prefill-ranks 2 --decode-ranks 2 --overlap on --rebalance-steps 3 --redundant-experts 4",
        "--prefill-ranks 4 --ranks-per-node 2 --dispatch-dtype bf16 --trace {folder}/trace.json",
    ],
)
def test_a_unit_of_gpus_gives_the_expected_answers(start, tmp_path, flags):
    flags = [*flags.format(folder=tmp_path).split(), "--isa", "sm80", "--kv-memory", "16MiB"]
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *flags, env=emulated("sm80"))
    cases = EXPECTED[::7]
    answers = ask_at_once(up.ready["http"], map(greedy, cases))
    assert [answer.text for answer in answers] == [case["answer"] for case in cases]
    assert "TCP replaces NCCL" in up.stderr
    pool = "prefill" if "--trace" in flags else "decode"
    exposed = unit_metric(up, pool, "exposed_communication_seconds_total")
    assert 0 < exposed < unit_metric(up, pool, "step_seconds_sum")
    if "--trace" in flags:
        events = json.loads((tmp_path / "trace-prefill0.json").read_text())
        assert all(each["dur"] >= 0 for each in events if each["ph"] == "X")
        crossings = unit_metric(up, "prefill", "dispatch_rows_total", to="other_node")
        assert crossings == unit_metric(up, "prefill", "dispatch_other_nodes_total") > 0
    else:
        assert "FP8 dispatch over TCP" in up.stderr
        assert unit_metric(up, "decode", "rebalanced_layers_total") > 0
        assert unit_metric(up, "decode", "rebalance_read_bytes_total", source="peer") > 0
        assert "will read experts from" not in up.stderr


@pytest.mark.parametrize("mtp", [0, 1])
def test_a_unit_of_gpus_spreads_a_long_prompt(start, start_cluster, mtp):
    # Without a drafter, a step is planned while the one before is in flight.
    flags = ["--prefill-ranks", 2, "--chunk-tokens", 64, "--mtp", mtp, "--dispatch-dtype", "bf16"]
    flags += ["--context-parallel", "on", "--isa", "sm80", "--kv-memory", "16MiB"]
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *flags, env=emulated("sm80"))
    request = random_request(0, 400, max_tokens=3)
    ours, expected = ask(up.ready["http"], request), ask(start_cluster(TINY_V3).http, request)
    assert ours.tokens == expected.tokens
    for each, other in zip(ours.logprobs, expected.logprobs, strict=True):
        assert each == pytest.approx(other, abs=0.1)
    assert unit_metric(up, "prefill", "spread_tokens_total") >= 128


@pytest.mark.parametrize("on_gpu", ["prefill", "decode"])
def test_a_gpu_and_a_cpu_use_each_others_pages(start_cluster, tiny_llama, tiny_cluster, on_gpu):
    cluster = start_cluster(
        tiny_llama,
        worker_flags=["--device", "cpu", "--chunk-tokens", 100],
        env=emulated("sm80"),
        **{f"{on_gpu}_flags": ["--device", "cuda"]},
    )
    for length in (63, 193):
        request = random_request(0, length, max_tokens=3)
        ours, expected = ask(cluster.http, request), ask(tiny_cluster.http, request)
        assert ours.tokens == expected.tokens
        for each, other in zip(ours.logprobs, expected.logprobs, strict=True):
            assert each == pytest.approx(other, abs=0.03)


def test_up_finds_the_gpu_shares_its_memory_and_does_without_what_fails():
    case = EXPECTED[0]
    flags = ["--model", TINY_V3, "--temperature", 0, "--ask", case["question"]]
    result = run("up", *flags, env=emulated("sm90", memory_mib=400))
    assert (result.returncode, result.stdout) == (0, case["answer"] + "\n"), result.stderr
    for library in ("cuBLASLt", "CUTLASS"):
        assert f"a portable kernel replaces {library}" in result.stderr
    tokens = re.findall(r"on cuda emulated GPU, sm90: .* for (\d+) tokens", result.stderr)
    # Each worker gets half of the memory, minus a tenth and minus its weights.
    assert [150 < int(each) * 4 * 656 / 2**20 < 180 for each in tokens] == [True, True]


@pytest.mark.parametrize("tier", ["sm80", "sm90"])
def test_selfcheck_passes(tier):
    result = run("selfcheck", "--isa", tier, env=emulated(tier))
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.startswith(f"device: cuda emulated GPU, {tier}\n")


def test_without_a_gpu_the_message_says_what_is_missing():
    message = only_error(run("selfcheck", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""}))
    assert re.match("--device cuda: NVIDIA's driver (is missing: libcuda|does not start)", message)
    message = only_error(run("selfcheck", "--isa", "sm90", env=emulated("sm80")))
    assert message == "cannot use a GPU: --isa sm90 does not run on emulated GPU"


def test_too_little_memory_is_reported_with_the_sizes(tiny_cluster, smollm):
    flags = ["--router", tiny_cluster.join, "--device", "cuda"]
    gpu = emulated("sm80", memory_mib=100)
    message = only_error(run("decode", "--model", TINY_V3, "--kv-memory", "1GiB", *flags, env=gpu))
    sizes = r"not enough memory: a rank needs [\d.]+ \w+ \({} MiB of weights, "
    sizes += r".* has \d+.\d MiB free[^;]*; "
    assert re.match(sizes.format(r"[\d.]+") + "it would fit with --kv-memory 64MiB$", message)
    message = only_error(run("decode", "--model", smollm, *flags, env=gpu))
    assert re.match(sizes.format(r"256\.\d") + "no one flag makes it fit", message)


@pytest.mark.parametrize("mebibytes", [16, 24])
def test_each_flag_that_a_refusal_suggests_works(start, mebibytes):
    gpu = emulated("sm80", memory_mib=mebibytes)
    with held_port() as nobody:
        flags = ["--model", TINY_V3, "--device", "cuda", "--router", nobody]
        message = only_error(run("prefill", *flags, env=gpu))
        suggested = message.partition("; it would fit with ")[2].split(", or with ")
        assert suggested != [""], message

        def assert_loads(flag):
            worker = start("prefill", *flags, *flag.split(), env=gpu)
            wait_for(lambda: "loaded" in worker.stderr or not worker.running, flag)
            assert "loaded deepseek_v3" in worker.stderr, flag

        for flag in suggested:
            if not flag.startswith("--ranks"):
                assert_loads(flag)
