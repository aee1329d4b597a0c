"""Who holds KV pages: hang-ups free them, and requests wait for them in turn."""

import pytest

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    ask_together,
    await_idle,
    await_rank_metric,
    endless_request,
    frozen,
    metric,
    random_request,
    rank_metric,
)
from support.cluster import Cluster
from support.prefixes import PAGE_BYTES
from support.process import wait_for


@pytest.fixture(scope="module")
def roomy(tiny_v3):
    with Cluster(tiny_v3, worker_flags=ONE_THREAD) as cluster:
        yield cluster


def held_by(worker):
    return rank_metric(worker, "requests_running") + rank_metric(worker, "requests_waiting")


def test_a_hang_up_during_the_prompt_frees_both_pools(roomy):
    call = Call(roomy.http, random_request(0, prompt_tokens=100_000, max_tokens=10))
    wait_for(lambda: all(each["kv_pages_used"] > 1500 for each in roomy.workers()), "the pages")
    call.hang_up()
    await_idle(roomy)
    assert rank_metric(roomy.prefill[0], "step_tokens_total") < 100_000


def test_a_hang_up_during_the_answer_frees_its_pages_and_no_others(roomy):
    leaving, staying = (Call(roomy.http, endless_request(seed)) for seed in (1, 2))
    leaving.read_to(5)
    staying.read_to(5)
    await_rank_metric(roomy.prefill[0], "kv_pages_used", 0)
    leaving.hang_up()
    await_rank_metric(roomy.decode[0], "requests_running", 1)
    assert rank_metric(roomy.decode[0], "kv_pages_used") >= 2
    staying.hang_up()
    await_idle(roomy)


def test_hang_ups_at_every_stage_harm_no_other_request(start_cluster, tiny_v3, roomy):
    flags = [*ONE_THREAD, "--kv-memory", 12 * PAGE_BYTES, "--chunk-tokens", 32]
    cluster = start_cluster(tiny_v3, worker_flags=flags)
    requests = [random_request(seed) for seed in range(20)]
    kept = []
    for seed, request in enumerate(requests):
        dropped = Call(cluster.http, random_request(seed, prompt_tokens=150, max_tokens=200))
        kept.append(Call(cluster.http, request))
        dropped.read_to(seed % 3)
        dropped.hang_up()
    assert [call.finish() for call in kept] == ask_at_once(roomy.http, requests)
    await_idle(cluster)


def test_with_decode_full_prefill_stops_a_few_prompts_ahead_and_computes_none_twice(
    start_cluster, tiny_v3, roomy
):
    flags = [*ONE_THREAD, "--kv-memory", 8 * PAGE_BYTES]
    cluster = start_cluster(tiny_v3, worker_flags=flags)
    prefill = cluster.prefill[0]
    requests = [random_request(seed, prompt_tokens=150, max_tokens=30) for seed in range(6)]
    one_token = random_request(6, prompt_tokens=50, max_tokens=1)
    with frozen(cluster.decode[0]):
        calls = [Call(cluster.http, request) for request in requests]
        wait_for(lambda: held_by(prefill) == len(calls), "all the prompts")
        assert ask(cluster.http, one_token) == ask(roomy.http, one_token)
        assert rank_metric(prefill, "step_tokens_total") <= 2 * 150 + 50
        assert metric(cluster.http, "generation_tokens_total") == 1
    assert [call.finish() for call in calls] == ask_at_once(roomy.http, requests)
    await_idle(cluster)
    assert rank_metric(prefill, "step_tokens_total") == 6 * 150 + 50


@pytest.mark.parametrize("pages", [2000, 30_000])
def test_a_question_is_answered_before_any_of_the_documents_that_queue_ahead_of_it(
    start_cluster, tiny_v3, roomy, pages
):
    """The documents outnumber decode's places. With 2,000 pages they also overflow prefill's."""
    flags = [*ONE_THREAD, "--kv-memory", pages * PAGE_BYTES, "--max-batch", 2]
    # A step of two tokens gives one to the question, so it ends long before the first document.
    cluster = start_cluster(tiny_v3, worker_flags=flags, prefill_flags=["--chunk-tokens", 2])
    documents = [
        Call(cluster.http, random_request(seed, prompt_tokens=500 * 64, max_tokens=10))
        for seed in range(10)
    ]
    wait_for(lambda: held_by(cluster.prefill[0]) == len(documents), "all the documents")
    await_rank_metric(cluster.decode[0], "requests_running", 1)
    assert rank_metric(cluster.decode[0], "requests_waiting") == 0
    question = random_request(0, prompt_tokens=10, max_tokens=5)
    answer = ask(cluster.http, question)
    assert metric(cluster.http, "generation_tokens_total") == 5
    assert answer == ask(roomy.http, question)
    for call in documents:
        call.hang_up()
    await_idle(cluster)


def test_waiting_requests_run_in_their_order(start_cluster, tiny_v3):
    cluster = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--max-batch", 1])
    calls = [Call(cluster.http, endless_request(0))]
    calls[0].read_to(2)
    for waiting in (1, 2, 3):
        calls.append(Call(cluster.http, endless_request(waiting)))
        await_rank_metric(cluster.decode[0], "requests_waiting", waiting)
    for waiting, call in zip((3, 2, 1, 0), calls, strict=True):
        call.read_to(2)
        assert rank_metric(cluster.decode[0], "requests_waiting") == waiting
        call.hang_up()


@pytest.mark.parametrize("mtp", [1, 3])
def test_preempted_answers_go_on_unchanged(start_cluster, tiny_v3, roomy, mtp):
    flags = [*ONE_THREAD, "--kv-memory", 7 * PAGE_BYTES, "--mtp", mtp]
    cluster = start_cluster(tiny_v3, worker_flags=flags)
    # Each of them fills the pool to its last token.
    requests = [random_request(seed, prompt_tokens=20, max_tokens=428) for seed in range(4)]
    answers = ask_together(cluster.http, requests, cluster.prefill)
    assert answers == ask_at_once(roomy.http, requests)
    assert rank_metric(cluster.decode[0], "preemptions_total") > 0
    assert metric(cluster.http, "request_preemptions_total") > 0
    await_idle(cluster)
