"""Long prompts that are spread over the ranks of a prefill unit, as real processes."""

import itertools
import json
import os
import shutil
import signal

import pytest

from support.answers import Call, ask, ask_at_once, frozen, metric, random_request
from support.cluster import FREE_PORTS, Cluster
from support.front_end import TINY_V3
from support.process import only_error, run, wait_for
from support.units import held_port, rank_pids, unit_metric, workers

LONG = [random_request(seed, 2000 + 317 * seed, max_tokens=5) for seed in range(3)]
# It shares 1,500 tokens with the first.
FOLLOW_UP = LONG[0] | {"prompt": LONG[0]["prompt"][:1500] + LONG[1]["prompt"][:1100]}
MIXED = [*LONG[1:], *(random_request(seed, max_tokens=3) for seed in range(10, 16))]
MIXED.append(random_request(20, 1024, max_tokens=1))


@pytest.fixture(scope="module")
def alone():
    with Cluster(TINY_V3) as cluster:
        return ask_at_once(cluster.http, [LONG[0], FOLLOW_UP, *MIXED])


def up(start, flags):
    flags = ["--threads", 1, "--chunk-tokens", 128, *flags.split()]
    process = start("up", "--model", TINY_V3, *FREE_PORTS, *flags)
    return process, process.ready["http"]


def await_free_pages(process):
    wait_for(lambda: not any(each["kv_pages_used"] for each in workers(process).values()), "pages")


@pytest.mark.parametrize(
    "flags",
    [
        "--prefill-ranks 2 --link tcp --mtp 2",
        "--prefill-ranks 4 --ranks-per-node 2 --decode-ranks 2 --overlap on",
    ],
)
def test_all_ranks_read_and_send_a_long_prompt_and_change_no_bit(start, alone, flags):
    process, http = up(start, flags)
    ranks = workers(process)["prefill"]["metrics"]

    assert ask(http, LONG[0]) == alone[0]
    assert unit_metric(process, "prefill", "step_tokens_total") == len(LONG[0]["prompt"])

    # The owner has cached the pages that the others computed.
    before = unit_metric(process, "prefill", "spread_tokens_total")
    answer = ask(http, FOLLOW_UP)
    assert (answer, answer.cached) == (alone[1], 1472)
    assert unit_metric(process, "prefill", "spread_tokens_total") > before

    assert ask_at_once(http, MIXED) == alone[2:]

    # A rank sends its own chunks only once decode has reserved pages, which may be late.
    salts = itertools.count()

    def all_helpers_have_sent():
        assert ask(http, LONG[0] | {"cache_salt": str(next(salts))}) == alone[0]
        sent = [metric(each, "rank_spread_tokens_total", sent_by="this_rank") for each in ranks]
        return sum(tokens > 0 for tokens in sent) >= len(ranks) - 1

    wait_for(all_helpers_have_sent, "the other ranks to send KV to decode")
    await_free_pages(process)


def test_a_client_that_hangs_up_frees_the_pages_of_all_ranks(start, alone):
    process, http = up(start, "--prefill-ranks 3")
    call = Call(http, random_request(5, 150_000, max_tokens=5))
    wait_for(
        lambda: unit_metric(process, "prefill", "spread_tokens_total", sent_by="this_rank") > 0,
        "the prompt to be spread",
    )
    call.hang_up()
    await_free_pages(process)
    assert unit_metric(process, "prefill", "step_tokens_total") < 150_000
    assert ask(http, LONG[0]) == alone[0]


def test_a_prompt_goes_on_if_decode_dies_while_several_ranks_send_to_it(start):
    process, http = up(start, "--prefill-ranks 2 --link tcp")
    request = random_request(6, 7000, max_tokens=5)
    decode = workers(process)["decode"]["pid"]
    call = Call(http, request)
    wait_for(
        lambda: unit_metric(process, "prefill", "spread_tokens_total", sent_by="this_rank") > 0,
        "the prompt to be spread",
    )
    with frozen(*rank_pids(process, "prefill")):
        os.kill(decode, signal.SIGKILL)
    answer = call.finish()
    wait_for(lambda: workers(process).get("decode", {}).get("pid", decode) != decode, "a restart")
    assert answer == ask(http, request | {"cache_salt": "afresh"})
    await_free_pages(process)


def test_a_prompt_that_is_scored_stays_on_its_rank(start):
    process, http = up(start, "--prefill-ranks 2")
    request = random_request(0, 600, max_tokens=1) | {"echo": True}
    assert len(ask(http, request).logprobs) == 601
    assert unit_metric(process, "prefill", "spread_tokens_total") == 0


def test_spreading_can_be_turned_off(start, alone):
    process, http = up(start, "--prefill-ranks 2 --context-parallel off")
    assert ask(http, LONG[0]) == alone[0]
    assert unit_metric(process, "prefill", "spread_tokens_total") == 0


def test_a_rank_that_cannot_fit_is_refused_before_it_meets_the_others(tmp_path):
    # No tensor has these sizes, so reading one would fail with another error.
    model = shutil.copytree(TINY_V3, tmp_path / "huge")
    config = json.loads((model / "config.json").read_text())
    config |= {"hidden_size": 16384, "n_routed_experts": 1024, "moe_intermediate_size": 32768}
    (model / "config.json").write_text(json.dumps(config))
    with held_port() as leader:
        flags = ["--model", model, "--device", "cpu", "--ranks", 2, "--leader", leader]
        message = only_error(run("prefill", *flags))
    assert message.startswith("not enough memory: a rank needs ")
    assert " GiB of weights, " in message
    assert " free; " in message
