"""--weights int8, and the one copy of the weights that a machine's workers share."""

import re
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

from support.answers import ask, ask_at_once, random_request
from support.checkpoints import write_tiny_llama
from support.cluster import FREE_PORTS
from support.front_end import EXPECTED, TINY_V3
from support.gpu import emulated
from support.process import BINARY, Process, only_error, run

INT8 = ["--weights", "int8"]


def shared_files(worker):
    """The inodes of the shared weights that it has mapped."""
    maps = Path(f"/proc/{worker.pid}/maps").read_text()
    return set(re.findall(r"(\d+) +/memfd:tandem-weights", maps))


def test_int8_gives_the_expected_answers_and_the_same_bits_in_a_unit(start):
    requests = [
        {"prompt": case["prompt_ids"], "temperature": 0, "max_tokens": 150, "logprobs": 3}
        for case in EXPECTED[::3]
    ]
    unit = ["--prefill-ranks", 2, "--decode-ranks", 3]
    unit += ["--redundant-experts", 4, "--rebalance-steps", 3]
    ups = [start("up", "--model", TINY_V3, *FREE_PORTS, *INT8, *flags) for flags in ([], unit)]
    alone, together = (ask_at_once(up.ready["http"], requests) for up in ups)
    assert [answer.text for answer in alone] == [case["answer"] for case in EXPECTED[::3]]
    assert [answer.logprobs for answer in together] == [answer.logprobs for answer in alone]


@pytest.mark.parametrize(("isa", "named"), [("sm80", "cuda"), ("reference", "cpu reference")])
def test_int8_is_refused_where_there_is_no_integer_gemm(isa, named):
    result = run("decode", "--model", TINY_V3, "--isa", isa, *INT8, env=emulated("sm80"))
    assert only_error(result).endswith(
        f"--weights int8 needs --device cpu with AVX2 or AVX-512, not {named}"
    )


def test_a_router_refuses_a_worker_with_other_weights(start_cluster):
    cluster = start_cluster(TINY_V3)
    result = run("decode", "--model", TINY_V3, "--router", cluster.join, *INT8)
    assert result.returncode != 0
    assert "int8, not stored (--weights)" in result.stderr


def test_a_worker_refuses_a_format_that_only_the_planner_takes(tmp_path):
    (tmp_path / "tandem.toml").write_text('weights = "fp8"')
    result = run("decode", "--model", TINY_V3, "--config", tmp_path / "tandem.toml")
    assert "'fp8' is only for `tandem plan`" in only_error(result, status=2)


def test_workers_share_one_copy_that_outlives_its_maker(start_cluster, tmp_path):
    cluster = start_cluster(shutil.copytree(TINY_V3, tmp_path / "model"))
    request = random_request(0, 70, 8)
    expected = ask(cluster.http, request)
    copy = shared_files(cluster.prefill[0])
    assert len(copy) == 1
    assert shared_files(cluster.decode[0]) == copy
    for pool in ("prefill", "decode"):
        getattr(cluster, pool)[0].kill()
        assert shared_files(cluster.add_worker(pool)) == copy
    assert shared_files(cluster.add_worker("decode", "--share-weights", "off")) == set()
    assert ask(cluster.http, request).text == expected.text


def test_a_checkpoint_that_was_changed_in_place_is_not_shared(start_cluster, tmp_path):
    model = write_tiny_llama(tmp_path / "model")
    request = {"prompt": [100], "max_tokens": 1, "temperature": 0, "logprobs": 3}
    before = start_cluster(model)
    # No sample of the weights covers this row.
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].copy()
    tensors["model.embed_tokens.weight"][100] *= -1
    save_file(tensors, model / "model.safetensors")
    after = start_cluster(model)
    assert shared_files(after.decode[0]) != shared_files(before.decode[0])
    assert ask(after.http, request).logprobs != ask(before.http, request).logprobs


def test_a_limit_on_the_size_of_files_is_no_reason_to_fail(start_cluster):
    cluster = start_cluster(TINY_V3)
    limited = ["--fsize=100000", BINARY, "decode", "--model", TINY_V3, "--router", cluster.join]
    with Process(*limited, program=Path("prlimit")) as worker:
        assert worker.ready
        assert "own copy of the weights: the size of files is limited" in worker.stderr
        assert shared_files(worker) == set()
