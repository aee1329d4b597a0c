"""What a key gives its holder: a prefix cache of its own, and no power over the cluster."""

import json
from contextlib import closing

import grpc
import pytest

from support.answers import ONE_THREAD
from support.bench import SMALL, one_run
from support.cluster import FREE_PORTS, Cluster
from support.front_end import TINY_V3, expected
from support.guarded import KEY, TOKEN, grpc_channel, http_connection, http_status, rpc, rpc_refusal
from support.prefixes import tokens
from support.process import only_error, run

COMPLETE = "tandem.v1.ChatService/CreateCompletion"
STATUS = "tandem.v1.AdminService/GetStatus"
DRAIN = "tandem.v1.AdminService/Drain"
KEYS = "ann: sk-ann-1, ann: sk-ann-2, bob: sk-bob, sk-plain, ann"
SCRAPER = "metrics-31f0"
MODEL = ("--model", TINY_V3)
MONEY = [
    "tandem_cost_dollars_total",
    "tandem_cost_profit_margin_ratio",
    "tandem_revenue_dollars_total",
]


def call(cluster, path, secret, body=None):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    with closing(http_connection(cluster)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        assert reply.status == 200
        return reply.read().decode()


def request_of(seed, **fields):
    """Its prompt has two whole pages, and a little more."""
    prompt = "".join(chr(ord("a") + token % 26) + "," for token in tokens(seed, 75))
    return {"prompt": [prompt], "max_tokens": 2, "temperature": 0} | fields


def cached_over_http(cluster, key, request):
    reply = json.loads(call(cluster, "/v1/completions", key, request))
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def cached_over_grpc(cluster, key, request):
    with grpc_channel(cluster) as channel:
        [reply] = rpc(channel, COMPLETE, request, key)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def cluster():
    """It has keys, and no cluster token."""
    flags = ["--api-key", KEYS, "--metrics-token", SCRAPER, "--price-output", 1]
    with Cluster(TINY_V3, router_flags=flags, worker_flags=ONE_THREAD, secret="sk-bob") as started:
        yield started


@pytest.mark.parametrize(
    ("seed", "first", "second"),
    [(1, cached_over_http, cached_over_grpc), (2, cached_over_grpc, cached_over_http)],
)
def test_a_right_guess_at_another_keys_prompt_is_not_cached(cluster, seed, first, second):
    private = request_of(seed)
    assert first(cluster, "sk-ann-1", private) == 0
    # The last key has no name, and its secret is another key's name.
    for key in ("sk-bob", "sk-plain", "ann"):
        assert first(cluster, key, private) == 0
        assert second(cluster, key, private) == 128
    assert second(cluster, "sk-ann-2", private) == 128


@pytest.mark.parametrize(("seed", "cached"), [(3, cached_over_http), (4, cached_over_grpc)])
def test_a_salt_narrows_a_keys_cache_and_never_reaches_anothers(cluster, seed, cached):
    def ask(key, **salt):
        return cached(cluster, key, request_of(seed, **salt))

    assert [ask("sk-ann-1"), ask("sk-ann-1", cache_salt="x")] == [0, 0]
    assert [ask("sk-ann-2", cache_salt="x"), ask("sk-ann-2", cache_salt="y")] == [128, 0]
    assert [ask("sk-bob", cache_salt=salt) for salt in ("x", "ann", "name:ann")] == [0, 0, 0]


def test_the_disk_cache_keeps_its_owners_across_restarts_and_new_secrets(tmp_path):
    def serve(keys, secret):
        return Cluster(
            TINY_V3,
            router_flags=["--api-key", keys] if keys else [],
            worker_flags=ONE_THREAD,
            prefill_flags=["--disk-cache", tmp_path],
            secret=secret,
        )

    of_ann, of_plain = request_of(5), request_of(6)
    with serve("ann: sk-old, sk-plain", "sk-old") as before:
        assert cached_over_http(before, "sk-old", of_ann) == 0
        assert cached_over_grpc(before, "sk-plain", of_plain) == 0
        assert before.prefill[0].stop() == 0
    with serve("sk-plain, bob: sk-old, ann: sk-new", "sk-new") as after:
        assert cached_over_http(after, "sk-old", of_ann) == 0
        assert cached_over_grpc(after, "sk-new", of_plain) == 0
        assert cached_over_grpc(after, "sk-new", of_ann) == 128
        assert cached_over_http(after, "sk-plain", of_plain) == 128
    with serve("", None) as keyless:
        assert [cached_over_http(keyless, None, each) for each in (of_ann, of_plain)] == [0, 0]


def test_a_name_is_no_part_of_the_secret(cluster):
    for wrong in ("bob", "bob: sk-bob", "bob:sk-bob"):
        assert http_status(cluster, "/v1/models", f"Bearer {wrong}") == 401


def test_a_call_cannot_carry_two_keys(cluster):
    both = [("authorization", "Bearer sk-bob"), ("authorization", "Bearer sk-ann-1")]
    with grpc_channel(cluster) as channel:
        assert "only one" in rpc_refusal(channel, COMPLETE, request_of(7), metadata=both)


def test_a_key_reads_the_status_but_neither_drains_nor_joins(cluster):
    with grpc_channel(cluster) as channel:
        for secret in ("sk-bob", SCRAPER, None):
            refusal = rpc_refusal(channel, DRAIN, {"id": cluster.decode[0].ready["id"]}, secret)
            assert "clients may not change the cluster" in refusal
        [status] = rpc(channel, STATUS, {}, "sk-bob")
    assert [worker["state"] for worker in status["workers"]] == ["ready", "ready"]
    result = run("decode", *MODEL, "--router", cluster.join, "--cluster-token", "sk-bob")
    assert "API keys, which cannot join" in only_error(result)


@pytest.mark.parametrize("command", ["router", "up"])
@pytest.mark.parametrize(("flag", "text"), [("--api-key", f"a: {KEY}"), ("--metrics-token", KEY)])
def test_the_cluster_token_may_be_nobody_elses_secret(command, flag, text):
    result = run(command, *MODEL, *FREE_PORTS, flag, text, "--cluster-token", f"{TOKEN},{KEY}")
    assert f"{flag} and --cluster-token have a secret in common" in only_error(result)
    assert KEY not in result.stderr


def test_money_is_shown_only_for_a_credential(cluster):
    def names(secret):
        lines = call(cluster, "/metrics", secret).splitlines()
        return {line.split()[2] for line in lines if line.startswith("# TYPE")}

    for stranger in (None, "wrong"):
        assert not any(word in call(cluster, "/metrics", stranger) for word in ("dollar", "margin"))
        for secret in ("sk-bob", SCRAPER):
            assert sorted(names(secret) - names(stranger)) == MONEY
    assert http_status(cluster, "/status", None) == 401
    with grpc_channel(cluster) as channel:
        rpc_refusal(channel, STATUS, {}, code=grpc.StatusCode.UNAUTHENTICATED)
    assert http_status(cluster, "/v1/models", f"Bearer {SCRAPER}") == 401


def test_clients_share_a_config_file_with_named_keys(cluster, tmp_path):
    count = expected("Count from 8 to 15.")
    config = tmp_path / "tandem.toml"
    config.write_text('api-key = ["bob: sk-bob", "ann: sk-ann-1"]\n')
    greedy = ["--config", config, "--temperature", 0]
    assert (
        run("chat", count["question"], *greedy, "--server", cluster.grpc).stdout.strip()
        == count["answer"]
    )
    assert (
        run("up", *MODEL, *ONE_THREAD, *greedy, "--ask", count["question"]).stdout.strip()
        == count["answer"]
    )
    assert "decode" in run("status", "--server", cluster.grpc, env={"TANDEM_API_KEY": KEYS}).stdout
    assert (
        one_run("--url", cluster.url, "--config", config, *SMALL, "--requests", 1)["completed"] == 1
    )
