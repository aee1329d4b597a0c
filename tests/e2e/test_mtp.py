"""tiny-v3 through both pools: transformers' answers, and speculation that changes none of them."""

import json
import urllib.request
from contextlib import ExitStack
from statistics import mean

import pytest
from tokenizers import Tokenizer

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    await_idle,
    metric,
    random_request,
    rank_metric,
)
from support.cluster import FREE_PORTS, Cluster
from support.front_end import EXPECTED, TINY_V3
from support.process import TIMEOUT, only_error, run, wait_for

TOKENIZER = Tokenizer.from_file(str(TINY_V3 / "tokenizer.json"))
# From the model's README.
LOGPROB_TOLERANCE = 0.05
SAMPLED_ACCEPTANCE = {1.0: 0.932, 1.7: 0.637}

# Byte-level BPE spells these bytes as themselves, and the others from U+0100 on.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTE_OF = {chr(byte): byte for byte in PRINTABLE} | {
    chr(256 + i): byte for i, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def token_name(token):
    """How a completion's log-probabilities name a token."""
    symbols = TOKENIZER.id_to_token(token)
    if symbols is None:
        return f"token_id:{token}"
    if token in TOKENIZER.get_added_tokens_decoder():
        return symbols
    data = bytes(BYTE_OF[symbol] for symbol in symbols)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def greedy(case, **settings):
    return {"prompt": case["prompt_ids"], "temperature": 0, "max_tokens": 150} | settings


def story(seed, temperature):
    prompt = TOKENIZER.encode("<｜User｜>Tell a story about Kai.<｜Assistant｜>").ids
    settings = {"temperature": temperature, "seed": seed, "max_tokens": 100, "ignore_eos": True}
    return {"prompt": [0, *prompt]} | settings


@pytest.fixture(scope="module")
def with_mtp():
    """Gives the cluster that runs with a value of --mtp."""
    clusters = {}
    with ExitStack() as stack:

        def get(mtp):
            if mtp not in clusters:
                flags = [*ONE_THREAD, "--mtp", mtp]
                clusters[mtp] = stack.enter_context(Cluster(TINY_V3, worker_flags=flags))
            return clusters[mtp]

        yield get


def draft_counts(cluster):
    """Drafts verified and accepted, once the router has heard all that the worker counted."""
    await_idle(cluster)
    names = ("mtp_draft_tokens_total", "mtp_accepted_tokens_total")
    counts = [rank_metric(cluster.decode[0], name) for name in names]
    wait_for(lambda: [metric(cluster.http, name) for name in names] == counts, "the counts")
    return counts


def drafts_during(cluster, requests):
    before = draft_counts(cluster)
    ask_at_once(cluster.http, requests)
    return [now - then for now, then in zip(draft_counts(cluster), before, strict=True)]


@pytest.mark.parametrize("kv_dtype", ["fp8", "bf16"])
def test_up_gives_transformers_answers_and_log_probabilities(start, kv_dtype):
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *ONE_THREAD, "--kv-dtype", kv_dtype)
    http = up.ready["http"]
    for case in EXPECTED:
        body = {"messages": [{"role": "user", "content": case["question"]}], "temperature": 0}
        request = urllib.request.Request(
            f"http://{http}/v1/chat/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request, timeout=TIMEOUT) as reply:
            message = json.load(reply)["choices"][0]["message"]
        thought = message.get("reasoning_content")
        opening = f"<think>{thought}</think>" if thought else ""
        assert opening + message["content"] == case["answer"]

    errors = []
    answers = ask_at_once(http, [greedy(case, logprobs=20) for case in EXPECTED])
    for case, answer in zip(EXPECTED, answers, strict=True):
        assert answer.tokens == [token_name(token) for token in case["answer_ids"]]
        rows = zip(answer.logprobs, case["top_ids"], case["top_logprobs"], strict=True)
        for ours, tokens, theirs in rows:
            errors += [abs(ours[token_name(t)] - x) for t, x in zip(tokens, theirs, strict=True)]
    print(f"mean error with {kv_dtype} KV: {mean(errors):.4f}")
    assert mean(errors) < LOGPROB_TOLERANCE


@pytest.mark.parametrize("mtp", [1, 2, 8, "auto"])
def test_drafting_changes_no_token_and_no_log_probability(with_mtp, mtp):
    requests = [greedy(case) for case in EXPECTED[:8]]
    requests += [story(seed, temperature) for seed in range(3) for temperature in (0, 1, 1.7)]
    requests += [random_request(seed) for seed in range(16)]
    assert ask_at_once(with_mtp(mtp).http, requests) == ask_at_once(with_mtp(0).http, requests)
    verified, accepted = draft_counts(with_mtp(mtp))
    assert 0 < accepted < verified
    assert draft_counts(with_mtp(0)) == [0, 0]


@pytest.mark.parametrize("mtp", [1, 3])
def test_an_answer_ends_exactly_wherever_in_a_step_its_end_falls(with_mtp, mtp):
    http = with_mtp(mtp).http
    case = next(each for each in EXPECTED if each["question"].startswith("Repeat:"))
    ids, text = case["answer_ids"], case["answer"]
    whole = Call(http, greedy(case))
    whole.finish()
    assert whole.max_tokens_in_a_chunk >= 2

    def outcome(**settings):
        answer = ask(http, greedy(case, **settings))
        assert answer.usage and answer.usage["completion_tokens"] == len(answer.tokens)
        return answer.text, len(answer.tokens), answer.finish_reason

    assert len(ids) > 8
    for count in range(1, len(ids)):
        upto, before = TOKENIZER.decode(ids[:count]), TOKENIZER.decode(ids[: count - 1])
        assert outcome(max_tokens=count) == (upto, count, "length")
        if ids.index(ids[count - 1]) == count - 1:
            assert outcome(stop_token_ids=[ids[count - 1]]) == (before, count, "stop")
        # It spans the last two tokens.
        stop = upto[max(len(before) - 2, 0) :]
        if text.index(stop) + len(stop) == len(upto):
            assert outcome(stop=[stop]) == (upto.removesuffix(stop), count, "stop")
    assert outcome(max_tokens=len(ids)) == (text, len(ids), "stop")


@pytest.mark.parametrize("mtp", [1, 3])
def test_end_of_text_is_the_last_token_counted(with_mtp, mtp):
    assert {len(case["answer_ids"]) % (mtp + 1) for case in EXPECTED} == set(range(mtp + 1))
    cluster = with_mtp(mtp)
    before = metric(cluster.http, "generation_tokens_total")
    answers = ask_at_once(cluster.http, map(greedy, EXPECTED))
    for case, answer in zip(EXPECTED, answers, strict=True):
        assert (answer.text, answer.finish_reason) == (case["answer"], "stop")
        assert answer.usage and answer.usage["completion_tokens"] == len(case["answer_ids"])
    total = sum(len(case["answer_ids"]) for case in EXPECTED)
    assert metric(cluster.http, "generation_tokens_total") == before + total


def test_every_greedy_draft_is_accepted_from_the_first_decode_step_on(with_mtp):
    # After prefill's token, each step verifies one draft and yields two tokens.
    steps = sum(len(case["answer_ids"]) // 2 for case in EXPECTED)
    assert drafts_during(with_mtp(1), map(greedy, EXPECTED)) == [steps, steps]


@pytest.mark.parametrize("temperature", SAMPLED_ACCEPTANCE)
def test_sampled_drafts_are_accepted_as_often_as_with_transformers(with_mtp, temperature):
    stories = [story(seed, temperature) for seed in range(96)]
    verified, accepted = drafts_during(with_mtp(1), stories)
    print(f"accepted at temperature {temperature}: {accepted / verified:.3f} of {verified}")
    assert accepted / verified == pytest.approx(SAMPLED_ACCEPTANCE[temperature], abs=0.03)


@pytest.mark.parametrize(("mtp", "minimum", "maximum"), [(1, 950, 1000), ("auto", 1, 200)])
def test_only_auto_backs_off_when_drafts_are_wrong(start_cluster, mtp, minimum, maximum):
    def verified_drafts():
        flags = [*ONE_THREAD, "--random-weights", "--mtp", mtp]
        cluster = start_cluster(TINY_V3, worker_flags=flags)
        verified, accepted = drafts_during(cluster, [random_request(0, 10, max_tokens=1000)])
        # One draft in about 1,000 is right by luck.
        assert accepted <= max(2, 0.02 * verified)
        return verified

    # `auto` compares step times, which other load can distort, so it gets several tries.
    tries = 10 if mtp == "auto" else 1
    assert any(minimum <= verified_drafts() <= maximum for _ in range(tries))


def test_drafts_from_a_model_without_the_layer_are_refused(with_mtp, tiny_llama):
    router = with_mtp(0).join
    message = only_error(run("decode", "--model", tiny_llama, "--mtp", 1, "--router", router))
    assert message == f"--mtp 1 needs an MTP layer, and {tiny_llama} has none"
