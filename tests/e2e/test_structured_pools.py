"""Masks give the same answer with drafts, in units, on a GPU, and when a request moves."""

import pytest

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    ask_together,
    await_idle,
    metric,
    random_request,
    rank_metric,
)
from support.cluster import FREE_PORTS, Cluster
from support.front_end import TINY_V3
from support.gpu import emulated
from support.prefixes import PAGE_BYTES
from support.schemas import assert_valid, json_schema, record
from support.units import unit_metric

ROW = record(
    n={"type": "integer", "minimum": 0, "maximum": 999}, s={"type": "string", "maxLength": 4}
)


def table(rows):
    return {"type": "array", "items": ROW, "minItems": rows, "maxItems": rows}


def guided(seed, rows, **lengths):
    request = random_request(seed, **{"max_tokens": 400} | lengths)
    return request | {"ignore_eos": False, "response_format": json_schema(table(rows))}


REQUESTS = [guided(seed, rows=2) for seed in range(8)]
MIXED = [*REQUESTS, random_request(8), random_request(9) | {"ignore_eos": False, "min_tokens": 1}]


@pytest.fixture(scope="module")
def plain():
    """The address of a cluster with no drafts and no faults, which gives the expected answers."""
    with Cluster(TINY_V3, worker_flags=[*ONE_THREAD, "--mtp", 0]) as cluster:
        yield cluster.http


@pytest.mark.parametrize(
    "flags",
    [
        "--mtp 1",
        "--mtp 3 --chunk-tokens 32",
        "--prefill-ranks 2 --decode-ranks 3 --overlap on --mtp 2",
    ],
)
def test_drafts_and_units_change_nothing(start, plain, flags):
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *ONE_THREAD, *flags.split())
    answers = ask_at_once(up.ready["http"], MIXED)
    assert answers == [ask(plain, request) for request in MIXED]
    for answer in answers[: len(REQUESTS)]:
        assert_valid(table(2), answer.text)
    assert unit_metric(up, "decode", "mtp_accepted_tokens_total") > 0


def test_masks_hold_on_the_emulated_gpu(start_cluster):
    flags = ["--device", "cuda", "--isa", "sm80", "--mtp", 1, "--kv-memory", "16MiB"]
    cluster = start_cluster(TINY_V3, worker_flags=flags, env=emulated("sm80"))
    requests = [guided(seed, rows=1, prompt_tokens=5) for seed in range(4)]
    for answer in ask_at_once(cluster.http, requests):
        assert_valid(table(1), answer.text)
    assert rank_metric(cluster.decode[0], "mtp_accepted_tokens_total") > 0


def test_masks_and_penalties_hold_while_a_unit_of_gpus_has_a_step_in_flight(start):
    flags = "--decode-ranks 2 --isa sm80 --mtp 0 --kv-memory 16MiB"
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *flags.split(), env=emulated("sm80"))
    # A token that has been generated once falls far behind the other biased ones.
    penalized = {"prompt": [0, 833], "max_tokens": 8, "repetition_penalty": 2}
    penalized |= {"logit_bias": dict.fromkeys(map(str, range(300, 308)), 100)}
    requests = [guided(seed, rows=1, prompt_tokens=5) for seed in range(3)]
    *answers, unrepeated = ask_at_once(up.ready["http"], [*requests, penalized])
    for answer in answers:
        assert_valid(table(1), answer.text)
    assert len(set(unrepeated.tokens)) == 8
    # Alone, its last token is counted on the device before the host has seen it.
    assert len(set(ask(up.ready["http"], penalized).tokens)) == 8


def test_preempted_answers_go_on_in_their_grammar(start_cluster, plain):
    flags = [*ONE_THREAD, "--kv-memory", 7 * PAGE_BYTES, "--mtp", 1]
    cluster = start_cluster(TINY_V3, worker_flags=flags)
    # Each of them would fill the pool alone.
    requests = [guided(seed, rows=100, prompt_tokens=20, max_tokens=428) for seed in range(4)]
    assert ask_together(cluster.http, requests, cluster.prefill) == ask_at_once(plain, requests)
    assert rank_metric(cluster.decode[0], "preemptions_total") > 0
    await_idle(cluster)


def test_an_answer_goes_on_in_its_grammar_when_both_workers_die(start_cluster, plain):
    cluster = start_cluster(TINY_V3, worker_flags=ONE_THREAD)
    call = Call(cluster.http, guided(1, rows=100_000, max_tokens=100_000))
    call.read_to(30)
    cluster.prefill[0].kill()
    cluster.decode[0].kill()
    cluster.add_worker("prefill")
    cluster.add_worker("decode")
    call.read_to(int(metric(cluster.http, "generation_tokens_total")) + 30)
    call.hang_up()
    expected = ask(plain, call.request | {"max_tokens": len(call.answer.tokens)})
    assert (call.answer.tokens, call.answer.logprobs) == (expected.tokens, expected.logprobs)
    assert metric(cluster.http, "request_migrations_total") == 1
    await_idle(cluster)
