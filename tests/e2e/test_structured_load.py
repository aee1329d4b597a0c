"""Heavy schemas take bounded memory, hold back no other stream, and end with their clients."""

import json
import time
import urllib.error

import pytest

from support.answers import ONE_THREAD, Call, ask, await_idle, await_rank_metric
from support.crowd import cap_memory, cpu_seconds, usage
from support.front_end import TINY_V3
from support.heavy_schemas import alike, guided, recursive, slow_to_compile
from support.process import wait_for
from support.schemas import assert_valid, record

COMPLETIONS = "/v1/completions"


@pytest.fixture
def cluster(start_cluster):
    # Each thread's arena would otherwise count toward the cap.
    started = start_cluster(TINY_V3, worker_flags=ONE_THREAD, env={"MALLOC_ARENA_MAX": "2"})
    for worker in started.prefill + started.decode:
        cap_memory(worker, 300)
    return started


def test_a_nullable_property_can_be_null(cluster):
    schema = record(a={"type": "string", "nullable": True})
    request = guided(cluster, schema, {"n": 100}, max_tokens=20)
    assert json.loads(ask(cluster.http, request).text) == {"a": None}


def test_60_choices_of_an_ambiguous_schema_take_little_memory(cluster):
    before = usage(cluster.decode[0], "VmHWM")
    request = guided(cluster, alike(250), {"a": 100}, n=60, max_tokens=120)
    reply = cluster.post(COMPLETIONS, request)
    assert reply["usage"]["completion_tokens"] == 60 * 120
    assert all(choice["text"].endswith("a" * 100) for choice in reply["choices"])
    assert usage(cluster.decode[0], "VmHWM") - before < 80 << 10
    await_idle(cluster)


def test_an_answer_that_nests_without_end_fails_alone_and_always_alike(cluster):
    request = guided(cluster, recursive(20), {"[": 100}, max_tokens=100_000)
    errors = []
    for _ in range(2):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            cluster.post(COMPLETIONS, request)
        assert refusal.value.code == 400
        errors.append(json.load(refusal.value)["error"]["message"])
    assert "the schema needs too much memory" in errors[0]
    assert errors[0] == errors[1]
    assert ask(cluster.http, guided(cluster, {"const": 7}, {})).text == "7"
    await_idle(cluster)


def test_masks_from_other_threads_give_valid_and_repeatable_answers(cluster):
    schema = alike(250)
    request = guided(cluster, schema, {'"': 6}, n=4, max_tokens=400, temperature=1.5)
    first, second = (cluster.post(COMPLETIONS, request)["choices"] for _ in range(2))
    assert first == second
    for choice in first:
        assert_valid(schema, choice["text"])


def test_heavy_schemas_are_dropped_with_their_clients(cluster):
    decode = cluster.decode[0]
    calls = [Call(cluster.http, guided(cluster, slow_to_compile(i), {})) for i in range(5)]
    await_rank_metric(decode, "requests_running", 5)
    assert ask(cluster.http, guided(cluster, {"const": 7}, {})).text == "7"
    for call in calls:
        call.hang_up()
    await_idle(cluster)
    hung_up = cpu_seconds(decode)

    def is_asleep():
        before = cpu_seconds(decode)
        time.sleep(0.3)
        return cpu_seconds(decode) - before < 0.02

    wait_for(is_asleep, "the compilations to stop")
    after_hanging_up = cpu_seconds(decode) - hung_up
    # The measure is this machine's own time for one such schema.
    ask(cluster.http, guided(cluster, slow_to_compile(5), {}, max_tokens=2))
    assert after_hanging_up < cpu_seconds(decode) - hung_up - after_hanging_up
