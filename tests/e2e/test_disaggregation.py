"""One seed, one answer: tokens and log-probabilities do not depend on how the work is arranged."""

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
from support.cluster import Cluster
from support.process import wait_for

REQUESTS = [random_request(seed) for seed in range(33)]
# What a page of 64 tokens takes in all layers. The Llama has K and V of 32 BF16 values in two
# layers; tiny-v3 has FlashMLA's row in three layers and the MTP layer.
PAGE_BYTES = {"tiny_llama": 64 * 2 * 32 * 2 * 2, "tiny_v3": 64 * 656 * 4}


@pytest.fixture(scope="module", params=PAGE_BYTES)
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def model(request, model_name):
    return request.getfixturevalue(model_name)


@pytest.fixture(scope="module")
def alone(model):
    with Cluster(model, worker_flags=[*ONE_THREAD, "--mtp", 0]) as cluster:
        answers = [ask(cluster.http, request) for request in REQUESTS]
    assert [len(each.tokens) for each in answers] == [each["max_tokens"] for each in REQUESTS]
    return answers


@pytest.mark.parametrize("link", ["shm", "tcp"])
def test_among_32_others_over_either_link(start_cluster, model, model_name, alone, link):
    cluster = start_cluster(model, worker_flags=[*ONE_THREAD, "--link", link])
    assert ask_together(cluster.http, REQUESTS, cluster.prefill) == alone

    # Decode computes no prompt, so every prompt's pages crossed the link, unless max_tokens was 1.
    pages = sum(-(-len(each["prompt"]) // 64) for each in REQUESTS if each["max_tokens"] > 1)
    expected = pages * PAGE_BYTES[model_name]
    wait_for(lambda: metric(cluster.http, "kv_transfer_bytes_total") >= expected, "the transfers")
    assert metric(cluster.http, "kv_transfer_bytes_total", link=link) == expected
    prompt_tokens = sum(len(each["prompt"]) for each in REQUESTS)
    await_idle(cluster)
    assert rank_metric(cluster.prefill[0], "step_tokens_total") == prompt_tokens

    # A tiny model can end one answer before the next one's KV arrives. So ask again until some
    # step has held several sequences, which makes the equal answers mean something.
    def batched():
        decode = cluster.decode[0]
        if rank_metric(decode, "step_sequences_total") > rank_metric(decode, "step_seconds_count"):
            return True
        assert ask_together(cluster.http, REQUESTS, cluster.prefill) == alone
        await_idle(cluster)

    wait_for(batched, "a decode step with several sequences")


@pytest.mark.parametrize(("chunk", "threads", "batch"), [(1, 1, 1), (37, 2, 5), (64, 3, 64)])
def test_at_any_chunk_size_and_thread_count(start_cluster, model, alone, chunk, threads, batch):
    flags = ["--chunk-tokens", chunk, "--threads", threads, "--max-batch", batch]
    cluster = start_cluster(model, worker_flags=flags)
    assert ask_together(cluster.http, REQUESTS[:12], cluster.prefill) == alone[:12]


def test_with_several_unlike_workers_in_each_pool(start_cluster, model, alone):
    cluster = start_cluster(model, worker_flags=ONE_THREAD)
    cluster.add_worker("prefill", "--link", "tcp", "--chunk-tokens", 50, "--mtp", 0)
    cluster.add_worker("decode", "--link", "tcp", "--mtp", 0)
    assert ask_together(cluster.http, REQUESTS, cluster.prefill) == alone
    await_idle(cluster)
    for worker in cluster.prefill + cluster.decode:
        assert rank_metric(worker, "step_tokens_total") > 0
    assert metric(cluster.http, "request_migrations_total") == 0


def test_through_two_routers_that_share_the_workers(start_cluster, model, alone):
    cluster, other = (start_cluster(model, prefill=0, decode=0) for _ in range(2))
    for pool in ("prefill", "decode"):
        cluster.add_worker(pool, *ONE_THREAD, "--router", f"{cluster.join},{other.join}")
    calls = [Call((cluster, other)[i % 2].http, request) for i, request in enumerate(REQUESTS)]
    assert [call.finish() for call in calls] == alone


def test_the_real_model_answers_alike_alone_and_in_a_batch(smollm_cluster):
    story = {"prompt": "Once upon a time", "max_tokens": 12, "temperature": 1, "seed": 5}
    others = [random_request(seed, prompt_tokens=4, max_tokens=12) for seed in range(32)]
    together = ask_at_once(smollm_cluster.http, [*others[:16], story, *others[16:]])
    assert together[16] == ask(smollm_cluster.http, story)
    assert together[16].tokens != ask(smollm_cluster.http, story | {"seed": 6}).tokens
