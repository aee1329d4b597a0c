"""A cluster serves exactly one model, whatever happens to its workers and its files."""

import json
import shutil
import subprocess

import pytest

from support.answers import ONE_THREAD, Call, ask, frozen, metric, random_request
from support.checkpoints import edit_tensor, negate_inside_experts
from support.cluster import FREE_PORTS
from support.process import only_error, run, wait_for
from support.units import held_port, rank_pids, unit_metric

OTHER_WEIGHTS = "the worker has another model than the router: the digest of its weights is"


@pytest.fixture
def copy(tiny_v3, tmp_path):
    def make(name, without="nothing"):
        return shutil.copytree(tiny_v3, tmp_path / name, ignore=shutil.ignore_patterns(without))

    return make


def swap_two_rows(model):
    def swap(data):
        rows = data.reshape(1024, -1)
        rows[[100, 200]] = rows[[200, 100]]

    edit_tensor(model, "lm_head.weight", swap)


def swap_two_tokens(model):
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    vocab["a"], vocab["b"] = vocab["b"], vocab["a"]
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))


def change_the_context(model):
    config = json.loads((model / "config.json").read_text())
    config["max_position_embeddings"] *= 2
    (model / "config.json").write_text(json.dumps(config))


def refusal(model, join):
    return only_error(run("decode", "--model", model, "--router", join, *ONE_THREAD))


def fingerprint(cluster):
    return cluster.post("/v1/completions", {"prompt": "a", "max_tokens": 1})["system_fingerprint"]


def test_the_digests_are_those_of_sha256sum(tiny_v3):
    def shell(command):
        environment = {"LC_ALL": "C", "PATH": "/usr/bin:/bin"}
        return subprocess.check_output(command, shell=True, cwd=tiny_v3, env=environment)[:64]

    assert run("identify", "--model", tiny_v3).stdout.encode().splitlines() == [
        b"config: " + shell("sha256sum config.json"),
        b"tokenizer: " + shell("sha256sum tokenizer*.json | sha256sum"),
        b"weights: " + shell("sha256sum model*.safetensors* | sha256sum"),
        b"revision: none",
    ]


def test_a_worker_with_any_other_byte_is_refused(start_cluster, copy):
    # The router has no weights, so it knows them only from its first worker.
    same = copy("same", without="tokenizer*")
    cluster = start_cluster(copy("router", "model*"), prefill=0, decode=0)
    cluster.add_worker("prefill", "--model", same, *ONE_THREAD)
    for edit, words in [
        (swap_two_rows, OTHER_WEIGHTS),
        (negate_inside_experts, OTHER_WEIGHTS),
        (swap_two_tokens, "the digest of its tokenizer is"),
        (change_the_context, "the digest of its config.json is"),
    ]:
        edit(model := copy(edit.__name__))
        assert words in refusal(model, cluster.join)


def test_a_router_refuses_a_first_worker_that_differs_from_its_own_files(start, tiny_v3, copy):
    for edit, words in [(swap_two_tokens, "its tokenizer is"), (swap_two_rows, OTHER_WEIGHTS)]:
        edit(model := copy(edit.__name__))
        router = start("router", "--model", model, *FREE_PORTS)
        assert words in refusal(tiny_v3, router.ready["join"])


def test_a_stream_waits_for_its_own_weights_when_all_workers_are_gone(start_cluster, tiny_v3, copy):
    swap_two_rows(other := copy("other"))
    cluster = start_cluster(
        copy("router", "model*"), worker_flags=["--model", tiny_v3, *ONE_THREAD]
    )
    request = random_request(0, prompt_tokens=20, max_tokens=100_000)
    call = Call(cluster.http, request)
    call.read_to(1)
    with frozen(*cluster.prefill, *cluster.decode):
        for worker in cluster.prefill + cluster.decode:
            worker.kill()
    wait_for(lambda: not cluster.workers(), "the router to lose its workers")
    generated = int(metric(cluster.http, "generation_tokens_total"))
    assert OTHER_WEIGHTS in refusal(other, cluster.join)
    for pool in ("prefill", "decode"):
        cluster.add_worker(pool)
    call.read_to(generated + 20)
    call.hang_up()
    tokens = call.answer.tokens
    assert ask(cluster.http, request | {"max_tokens": len(tokens)}).tokens == tokens


def test_the_system_fingerprint_names_the_model(start_cluster, tiny_v3, copy, tmp_path):
    swap_two_rows(edited := copy("edited"))
    (template := tmp_path / "template.jinja").write_text("{{ messages[0].content }}")

    def served(model, *flags):
        cluster = start_cluster(model, router_flags=flags, worker_flags=ONE_THREAD)
        return fingerprint(cluster)

    original = served(tiny_v3)
    assert served(copy("copy")) == original
    assert len({original, served(edited), served(tiny_v3, "--chat-template", template)}) == 3


def test_a_unit_answers_the_same_when_its_shards_are_overwritten(start, copy):
    negate_inside_experts(edited := copy("edited"))
    flags = ("--prefill-ranks", 4, "--redundant-experts", 12, "--rebalance-steps", 4)
    only_files = ("--rebalance-source", "checkpoint")
    up = start("up", "--model", model := copy("model"), *FREE_PORTS, *flags, *only_files)
    request = {"prompt": [300] * 20, "max_tokens": 1, "temperature": 0, "logprobs": 3}
    http, ranks = up.ready["http"], rank_pids(up, "prefill")
    expected = ask(http, request)

    def answers_the_same_until(condition, what):
        def asked():
            assert ask(http, request) == expected
            return condition()

        wait_for(asked, what)

    def overwrite(source):
        subprocess.run(["cp", "-p", *source.glob("*.safetensors"), model], check=True)

    def moved():
        return unit_metric(up, "prefill", "rebalanced_layers_total")

    overwrite(edited)
    answers_the_same_until(lambda: "has changed since it was loaded" in up.stderr, "a warning")
    for shard in model.glob("*.safetensors"):
        shard.write_bytes(shard.read_bytes()[:100_000])
    answers_the_same_until(lambda: "is cut off" in up.stderr, "another warning")
    assert moved() == 0
    overwrite(copy("original"))
    answers_the_same_until(moved, "a rebalance from the restored files")
    assert rank_pids(up, "prefill") == ranks


@pytest.mark.parametrize(
    ("edit", "words"),
    [(swap_two_rows, "the fingerprint of --model is"), (swap_two_tokens, "another tokenizer")],
)
def test_the_ranks_of_a_unit_must_have_one_model(start, tiny_v3, copy, edit, words):
    edit(edited := copy("edited"))
    with held_port() as leader:
        unit = ("--ranks", 2, "--leader", leader, "--router", "127.0.0.1:1", *ONE_THREAD)
        start("decode", "--model", tiny_v3, "--rank", 0, *unit)
        assert words in only_error(run("decode", "--model", edited, "--rank", 1, *unit))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_router_with_another_model_takes_no_worker_from_the_others(start, tiny_v3, copy, ranks):
    other = copy("other")
    swap_two_tokens(other)
    good, bad = (start("router", "--model", model, *FREE_PORTS) for model in (tiny_v3, other))
    flags = [
        "--model",
        tiny_v3,
        *ONE_THREAD,
        "--router",
        f"{bad.ready['join']},{good.ready['join']}",
    ]
    with held_port() as leader:
        unit = ["--ranks", ranks, "--leader", leader] if ranks > 1 else []
        workers = [start("decode", *flags, *unit, "--rank", rank) for rank in range(ranks)]
        workers.append(start("prefill", *flags))
        # The second refusal comes after the time that a worker gives the other routers.
        wait_for(lambda: bad.stderr.count("is refused") >= 4, "each worker's second refusal")
        assert len(ask(good.ready["http"], random_request(1, max_tokens=8)).tokens) == 8
        assert all(worker.running for worker in workers)
        assert workers[0].stderr.count("goes on with its other routers") == 1


def test_a_worker_that_all_routers_refuse_exits(start, tiny_v3, copy):
    other = copy("other")
    swap_two_tokens(other)
    joins = [start("router", "--model", other, *FREE_PORTS).ready["join"] for _ in range(2)]
    result = run("decode", "--model", tiny_v3, "--router", ",".join(joins))
    assert "the digest of its tokenizer" in only_error(result)
