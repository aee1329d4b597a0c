"""Penalties count each token once: with drafts, with several choices, and after a preemption."""

import pytest

from support.answers import ONE_THREAD, ask, ask_together, random_request, rank_metric
from support.cluster import Cluster
from support.front_end import TINY_V3
from support.prefixes import PAGE_BYTES

PENALTIES = {"presence_penalty": -1.5, "frequency_penalty": 0.4, "repetition_penalty": 1.3}


def penalized(seed, max_tokens):
    return random_request(seed, prompt_tokens=20, max_tokens=max_tokens) | PENALTIES


@pytest.fixture(scope="module")
def plain():
    """A cluster with no drafts and no faults, which gives the expected answers."""
    with Cluster(TINY_V3, worker_flags=[*ONE_THREAD, "--mtp", 0]) as cluster:
        yield cluster


def test_drafts_and_preemptions_change_nothing(start_cluster, plain):
    flags = [*ONE_THREAD, "--kv-memory", 7 * PAGE_BYTES, "--mtp", 2]
    cluster = start_cluster(TINY_V3, worker_flags=flags)
    # Each of them would fill the pool alone.
    requests = [penalized(seed, max_tokens=428) for seed in range(4)]
    expected = [ask(plain.http, request) for request in requests]
    assert ask_together(cluster.http, requests, cluster.prefill) == expected
    decode = cluster.decode[0]
    assert rank_metric(decode, "preemptions_total") > 0
    accepted = rank_metric(decode, "mtp_accepted_tokens_total")
    assert 0 < accepted < rank_metric(decode, "mtp_draft_tokens_total")


def test_each_choice_counts_only_its_own_tokens(plain):
    """A token that has been generated once falls far behind the other biased ones."""
    ids = range(300, 308)
    request = {"prompt": [833] * 40, "max_tokens": len(ids), "n": 4, "seed": 1, "logprobs": 0}
    request |= {"logit_bias": dict.fromkeys(map(str, ids), 100), "repetition_penalty": 2}
    choices = plain.post("/v1/completions", request)["choices"]
    answers = [choice["logprobs"]["tokens"] for choice in choices]
    assert [len(set(answer)) for answer in answers] == [len(ids)] * 4
    assert len(set(map(tuple, answers))) > 1
