"""API keys and the admin service's token, in plain text and in TLS, with real clients."""

import json
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import grpc
import openai
import pytest

from support.answers import ONE_THREAD
from support.bench import SMALL, column, one_run
from support.certificates import certify, issue
from support.cluster import FREE_PORTS, Cluster
from support.front_end import ENDLESS, TINY_V3, ask, error_of, expected
from support.guarded import (
    KEY,
    OTHER_KEY,
    SECRETS,
    TOKEN,
    grpc_channel,
    http_connection,
    http_status,
    openai_client,
    rpc,
    rpc_refusal,
)
from support.process import TIMEOUT, only_error, run, wait_for

COUNT = expected("Count from 8 to 15.")
QUESTION = ask(COUNT["question"])
CREATE = "tandem.v1.ChatService/CreateChatCompletion"
STREAM = "tandem.v1.ChatService/StreamChatCompletion"
STATUS = "tandem.v1.AdminService/GetStatus"
WRONG_KEY = "sk-guess-1234"


@pytest.fixture(scope="module", params=["plain", "tls"])
def cluster(request, tmp_path_factory):
    router: list[object] = ["--served-name", "v3"]
    workers: list[object] = [*ONE_THREAD]
    trusted = None
    if request.param == "tls":
        folder = tmp_path_factory.mktemp("tls")
        authority = certify(folder / "authority")
        trusted = authority.cert
        router += issue(folder / "router", authority).flags
        workers += ["--tls-ca", trusted]
    env = SECRETS | {"TANDEM_LOG_LEVEL": "debug"}
    with Cluster(
        TINY_V3, router_flags=router, worker_flags=workers, env=env, secret=KEY, authority=trusted
    ) as started:
        yield started


def client_flags(cluster):
    return ["--server", cluster.grpc, *(["--tls-ca", cluster.authority] if cluster.tls else [])]


@pytest.mark.parametrize("key", [KEY, OTHER_KEY])
def test_each_key_opens_both_front_ends(cluster, key):
    with openai_client(cluster, key) as client:
        stream = client.chat.completions.create(model="v3", stream=True, **QUESTION)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == COUNT["answer"]
    with grpc_channel(cluster) as channel:
        [reply] = rpc(channel, CREATE, QUESTION, key)
    assert reply["choices"][0]["message"]["content"] == COUNT["answer"]


@pytest.mark.parametrize("key", [WRONG_KEY, KEY[:-1], KEY + "0", f"{KEY},{OTHER_KEY}", TOKEN])
def test_nothing_else_opens_them(cluster, key):
    with openai_client(cluster, key) as client, pytest.raises(openai.AuthenticationError) as caught:
        client.chat.completions.create(model="v3", **QUESTION)
    assert caught.value.response.headers["WWW-Authenticate"] == "Bearer"
    with grpc_channel(cluster) as channel:
        messages = [rpc_refusal(channel, method, QUESTION, key) for method in (CREATE, STREAM)]
    for message in [caught.value.message, *messages]:
        assert "the API key is wrong" in message and key not in message


def test_which_routes_need_a_key(cluster):
    guarded = {
        "/v1/chat/completions": QUESTION,
        "/v1/completions": {"prompt": "a", "max_tokens": 1},
        "/tokenize": {"prompt": "a"},
        "/detokenize": {"tokens": [5]},
        "/v1/models": None,
        "/v1/models/v3": None,
        "/status": None,
        "/v1/models?/health": None,
    }
    for path, body in guarded.items():
        for header in (None, "", "Bearer", "Bearer ", KEY, f"Basic {KEY}"):
            assert http_status(cluster, path, header, body) == 401, (path, header)
        assert http_status(cluster, path, f"bearer  {KEY} ", body) == 200, path
    for path in ("/health", "/ready", "/metrics"):
        assert http_status(cluster, path, None) == 200
    assert http_status(cluster, "/health/../v1/models", None) == 401
    assert http_status(cluster, "/status", f"Bearer {TOKEN}") == 200


def test_a_key_counts_for_one_request_and_is_checked_before_the_body(cluster):
    with closing(http_connection(cluster)) as connection:
        connection.request("GET", "/v1/models", headers={"Authorization": f"Bearer {KEY}"})
        assert json.load(connection.getresponse())["data"]
        connection.request("POST", "/tokenize", headers={"Content-Length": "1000000"})
        assert "the API key is missing" in error_of(connection.getresponse(), 401)


def test_the_admin_service_takes_only_the_cluster_token(cluster):
    drain = ("tandem.v1.AdminService/Drain", {"id": cluster.decode[0].ready["id"]})
    with grpc_channel(cluster) as channel:
        assert "the API key is missing" in rpc_refusal(channel, CREATE, QUESTION)
        for method, request in [(STATUS, {}), drain]:
            assert "cluster token is missing" in rpc_refusal(channel, method, request)
            assert "cluster token is wrong" in rpc_refusal(channel, method, request, KEY)
        [status] = rpc(channel, STATUS, {}, TOKEN)
        assert [worker["state"] for worker in status["workers"]] == ["ready", "ready"]
        assert rpc(channel, "grpc.health.v1.Health/Check", {}) == [{"status": "SERVING"}]


def test_tandems_own_clients(cluster):
    flags = client_flags(cluster)
    chat = ["chat", COUNT["question"], "--temperature", 0, *flags]
    assert run(*chat, "--api-key", KEY).stdout == COUNT["answer"] + "\n"
    assert "the API key is missing; give --api-key" in only_error(run(*chat))
    assert "decode" in run("status", *flags, env=SECRETS).stdout
    assert "cluster token is wrong" in only_error(run("status", *flags, "--api-key", KEY))
    for way in (flags, ["--url", cluster.url, *flags[2:]]):
        load = one_run(*way, *SMALL, "--requests", 1, "--api-key", KEY)
        assert column(load, "output_tokens") == [4]


def test_a_client_that_disagrees_on_tls_is_told(cluster, tmp_path):
    stranger = ["--tls-ca", certify(tmp_path / "stranger").cert]
    status = ["status", "--server", cluster.grpc, "--cluster-token", TOKEN]
    if cluster.tls:
        assert "then give --tls-ca" in only_error(run(*status))
        assert "no authority in --tls-ca has signed it" in only_error(run(*status, *stranger))
        by_name = ["--server", cluster.grpc.replace("127.0.0.1", "localhost")]
        result = run(*status, *client_flags(cluster), *by_name)
        assert "it does not name localhost" in only_error(result)
    else:
        assert "if the server has no --tls-cert" in only_error(run(*status, *stranger))


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_grpcurl(cluster):
    transport = ["-cacert", cluster.authority] if cluster.tls else ["-plaintext"]
    command = ["grpcurl", *transport, "-H", f"Authorization: Bearer {KEY}"]
    command += ["-d", json.dumps(QUESTION), cluster.grpc, CREATE]
    reply = json.loads(subprocess.check_output(command, timeout=TIMEOUT))
    assert reply["choices"][0]["message"]["content"] == COUNT["answer"]


def test_a_client_that_hangs_up_frees_its_pages(cluster):
    with closing(http_connection(cluster)) as connection:
        body = json.dumps(ask("Hi", **ENDLESS))
        connection.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {KEY}"})
        wait_for(lambda: cluster.workers()[1]["requests"], "decode to have the request")
    wait_for(lambda: not any(each["requests"] for each in cluster.workers()), "the cancellation")


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize("cluster", ["tls"], indirect=True)
@pytest.mark.parametrize("port", ["http", "grpc", "join"])
def test_tls_is_1_2_or_later(cluster, port):
    def shake_hands(version):
        context = ssl.create_default_context(cafile=cluster.authority)
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        context.set_alpn_protocols(["h2", "http/1.1"])
        host, number = getattr(cluster, port).split(":")
        with context.wrap_socket(socket.socket(), server_hostname=host) as connection:
            connection.connect((host, int(number)))
            return connection.version()

    assert shake_hands(ssl.TLSVersion.TLSv1_2) == "TLSv1.2"
    assert shake_hands(ssl.TLSVersion.TLSv1_3) == "TLSv1.3"
    with pytest.raises((ssl.SSLError, ConnectionError)):
        shake_hands(ssl.TLSVersion.TLSv1_1)


def test_logs_and_metrics_hold_no_secret_and_no_prompt(cluster):
    private = "my-private-words"
    good = ask(private, max_tokens=4, stop=private, user=private)
    bad = [ask(private, temperature=-1), ask(private, model=private), {"messages": private}]
    for request in [good, *bad]:
        assert http_status(cluster, "/v1/chat/completions", f"Bearer {WRONG_KEY}", request) == 401
        status = http_status(cluster, "/v1/chat/completions", f"Bearer {KEY}", request)
        assert (status == 200) == (request is good)
    with grpc_channel(cluster) as channel:
        rpc(channel, STREAM, ask(private, max_tokens=4), KEY)
        rpc_refusal(channel, CREATE, ask(private), WRONG_KEY)
        rpc_refusal(channel, CREATE, bad[0], KEY, code=grpc.StatusCode.INVALID_ARGUMENT)
        # gRPC itself refuses these headers.
        for name in ("authorization", "grpc-timeout", "te"):
            with pytest.raises(grpc.RpcError):
                rpc(channel, CREATE, {}, metadata=[(name, f"Bearer {KEY} " * 1000)])
    if not cluster.tls:
        # An HTTP/1.1 client at the wrong port.
        wrong = openai.OpenAI(base_url=f"http://{cluster.grpc}", api_key=KEY, max_retries=0)
        with wrong, pytest.raises(openai.APIConnectionError):
            wrong.chat.completions.create(model="v3", **ask(private))
    processes = [cluster.router, *cluster.prefill, *cluster.decode]
    said = "".join(each.stdout + each.stderr for each in processes) + cluster.get("/metrics")
    assert "joined" in said
    for word in (private, KEY, OTHER_KEY, TOKEN, WRONG_KEY, "PRIVATE KEY"):
        assert word not in said


def test_up_hands_its_credentials_on_but_shows_no_secret(start, tmp_path):
    own = issue(tmp_path / "own", None, "DNS:elsewhere.test")
    config = tmp_path / "tandem.toml"
    config.write_text(f'api-key = ["{KEY}", "{OTHER_KEY}"]\ncluster-token = "{TOKEN}"\n')
    flags = ["--config", config, *own.flags]
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *ONE_THREAD, "--decode-ranks", 2, *flags)
    chat = ["chat", COUNT["question"], "--temperature", 0, "--server", up.ready["grpc"], *flags]
    assert run(*chat).stdout == COUNT["answer"] + "\n"
    assert "the API key is wrong" in only_error(run(*chat, "--api-key", WRONG_KEY))
    children = Path(f"/proc/{up.pid}/task/{up.pid}/children").read_text().split()
    assert len(children) == 4
    shown = up.stderr + "".join(
        os.fsdecode(Path("/proc", pid, "cmdline").read_bytes()) for pid in children
    )
    assert not any(secret in shown for secret in (KEY, OTHER_KEY, TOKEN))
