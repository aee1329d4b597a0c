"""The prefix cache in memory, and routing by it. A hit changes no bit of an answer."""

import pytest

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    await_idle,
    await_rank_metric,
    metric,
    rank_metric,
)
from support.cluster import FREE_PORTS, Cluster
from support.prefixes import PAGE_BYTES, related_requests, request_for, tokens
from support.process import wait_for
from support.units import held_port, unit_metric

MTP = [*ONE_THREAD, "--mtp", 1]


@pytest.fixture(scope="module")
def plain(tiny_v3):
    with Cluster(tiny_v3, worker_flags=[*MTP, "--prefix-cache", "off"]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def caching(tiny_v3):
    with Cluster(tiny_v3, worker_flags=MTP) as cluster:
        yield cluster


def cached(cluster, plain, prompt, **fields):
    """Checks the answer, and returns how much of the prompt was not computed."""
    request = request_for(prompt, **fields)
    before = sum(rank_metric(each, "step_tokens_total") for each in cluster.prefill)
    answer, expected = ask(cluster.http, request), ask(plain.http, request)
    assert (answer, expected.cached) == (expected, 0)
    after = sum(rank_metric(each, "step_tokens_total") for each in cluster.prefill)
    assert after - before == len(prompt) - answer.cached
    return answer.cached


def test_whole_pages_of_an_earlier_prompt_are_not_computed(caching, plain):
    before = metric(caching.http, "cached_prompt_tokens_total")
    prompts = [tokens(1, 300), tokens(1, 300), tokens(1, 150) + tokens(2, 99), tokens(1, 256)]
    assert [cached(caching, plain, prompt) for prompt in prompts] == [0, 256, 128, 192]
    assert metric(caching.http, "cached_prompt_tokens_total") - before == 576
    await_idle(caching)


def test_an_mtp_page_is_reused_only_if_the_token_after_it_is_the_same(
    start_cluster, tiny_v3, caching, plain
):
    prompts = [[*tokens(3, 128), after, 9, 9] for after in (5, 6, 6)]
    assert [cached(caching, plain, prompt) for prompt in prompts] == [0, 64, 128]
    without = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--mtp", 0])
    assert [cached(without, plain, prompt) for prompt in prompts] == [0, 128, 128]


def test_drafts_are_as_good_after_a_hit(caching, plain):
    def accepted(cluster):
        before = rank_metric(cluster.decode[0], "mtp_accepted_tokens_total")
        # The first request needs no decode worker, but must still fill the MTP layer's pages.
        for max_tokens in (1, 100):
            ask(cluster.http, request_for(tokens(4, 200), seed=0, max_tokens=max_tokens))
        return rank_metric(cluster.decode[0], "mtp_accepted_tokens_total") - before

    assert accepted(caching) == accepted(plain) > 0


def test_salts_keep_prompts_apart(caching, plain):
    salts = [None, "a", "b", "a", None]
    hits = [cached(caching, plain, tokens(5, 100), cache_salt=salt) for salt in salts]
    assert hits == [0, 0, 0, 64, 64]


def test_prompts_that_come_together_compute_their_prefix_once(caching, plain):
    requests = [request_for(tokens(6, 1000) + tokens(seed, 20)) for seed in range(100, 106)]
    answers = ask_at_once(caching.http, requests)
    assert answers == ask_at_once(plain.http, requests)
    assert sorted(answer.cached for answer in answers) == [0] + [960] * 5


def test_a_short_prompt_does_not_queue_behind_a_long_one_for_their_prefix(caching):
    ahead = Call(caching.http, request_for(tokens(8, 50_000)))
    await_rank_metric(caching.prefill[0], "requests_running", 1)
    long = Call(caching.http, request_for(tokens(9, 50_000)))
    await_rank_metric(caching.prefill[0], "requests_running", 2)
    assert ask(caching.http, request_for(tokens(9, 90))).cached == 0
    for call in (ahead, long):
        call.hang_up()
    await_idle(caching)


def test_decode_shares_pages_and_is_not_sent_them_again(start_cluster, tiny_v3):
    cluster = start_cluster(tiny_v3, worker_flags=MTP)
    calls = []
    for seed in (1, 2, 3):
        request = request_for(tokens(7, 6401) + tokens(seed, 10), max_tokens=100_000)
        calls.append(Call(cluster.http, request))
        calls[-1].read_to(2)
    sent = (101 + 1 + 1) * PAGE_BYTES
    wait_for(lambda: metric(cluster.http, "kv_transfer_seconds_count") == 3, "the reports")
    assert metric(cluster.http, "kv_transfer_bytes_total") == sent
    assert rank_metric(cluster.decode[0], "cache_hit_tokens_total") == 2 * 6400
    for call in calls:
        call.hang_up()
    await_idle(cluster)


def test_the_least_recently_used_prompt_goes_first(start_cluster, tiny_v3, plain):
    cluster = start_cluster(tiny_v3, worker_flags=[*MTP, "--kv-memory", 7 * PAGE_BYTES])
    hits = []
    for seed in (1, 2, 3, 1, 4, 1, 2):
        hits.append(cached(cluster, plain, tokens(seed, 130)))
        await_rank_metric(cluster.prefill[0], "kv_pages_used", 0)
    assert hits == [0, 0, 0, 128, 0, 128, 0]


@pytest.mark.parametrize(
    "flags", [["--mtp", 2], ["--mtp", 0, "--kv-dtype", "fp8", "--link", "tcp"]]
)
def test_a_crowded_cache_changes_no_answer(start_cluster, tiny_v3, plain, flags):
    small = ["--kv-memory", 14 * PAGE_BYTES, "--chunk-tokens", 48]
    cluster = start_cluster(tiny_v3, worker_flags=[*ONE_THREAD, *small, *flags])
    requests = related_requests(1, 40)
    answers = ask_at_once(cluster.http, requests)
    assert answers == ask_at_once(plain.http, requests)
    assert any(answer.cached for answer in answers)
    await_idle(cluster)


def test_a_prompt_goes_to_the_rank_that_has_its_prefix(start, tiny_v3, plain):
    flags = ["--prefill-ranks", 2, "--decode-ranks", 2, *MTP]
    up = start("up", "--model", tiny_v3, *FREE_PORTS, *flags)
    requests = [request_for(tokens(seed, 200)) for seed in range(5)]
    expected = ask_at_once(plain.http, requests)
    for hits in (0, 192):
        answers = [ask(up.ready["http"], request) for request in requests]
        assert answers == expected
        assert [answer.cached for answer in answers] == [hits] * 5
    assert unit_metric(up, "prefill", "cache_hit_tokens_total") == 5 * 192


def test_a_new_router_learns_what_the_workers_hold(start, tiny_v3):
    requests = [request_for(tokens(seed, 200)) for seed in range(4)]
    with held_port() as join:
        flags = ["--model", tiny_v3, *FREE_PORTS, "--join", join]
        router = start("router", *flags)
        workers = [
            start(pool, "--model", tiny_v3, "--router", join, *MTP)
            for pool in ("prefill", "prefill", "decode")
        ]

        def address():
            http = router.ready["http"]
            wait_for(lambda: metric(http, "workers") == 3, "the workers to join")
            return http

        for request in requests:
            ask(address(), request)
        assert all(rank_metric(each, "step_tokens_total") for each in workers)
        router.kill()
        router = start("router", *flags)
        # Once both prefill workers have answered, their earlier KV events have arrived.
        for seed in (10, 11):
            ask(address(), request_for(tokens(seed, 10)))
        assert [ask(address(), requests[i]).cached for i in (0, 2, 3, 1)] == [192] * 4
