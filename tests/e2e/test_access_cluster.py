"""Who may join a router or a unit, and the files and flags that decide it."""

from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest

from support.answers import ONE_THREAD
from support.certificates import certify, issue, openssl
from support.cluster import FREE_PORTS, Cluster
from support.front_end import TINY_V3, ask, expected
from support.guarded import KEY, TOKEN, grpc_channel, rpc, rpc_refusal
from support.network import Network
from support.process import only_error, run, wait_for
from support.units import held_port

COUNT = expected("Count from 8 to 15.")
STATUS = "tandem.v1.AdminService/GetStatus"
MODEL = ("--model", TINY_V3)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    root = certify(folder / "root")
    middle = certify(folder / "middle", root)
    router, worker, rank = (issue(folder / name, middle) for name in ("router", "worker", "rank"))
    for each in (router, worker, rank):
        each.cert.write_bytes(each.cert.read_bytes() + middle.cert.read_bytes())
    return SimpleNamespace(
        root=root,
        trust=["--tls-ca", root.cert],
        admit=["--tls-cluster-ca", root.cert],
        router=router,
        worker=worker,
        rank=rank,
        stranger=issue(folder / "stranger", certify(folder / "other")),
        server_only=issue(folder / "web", root, "DNS:web.test", "extendedKeyUsage=serverAuth"),
        # Its signer is trusted, but is no authority.
        forged=issue(folder / "forged", issue(folder / "leaf", root)),
    )


def assert_answers(cluster):
    reply = cluster.post("/v1/chat/completions", ask(COUNT["question"]))
    assert reply["choices"][0]["message"]["content"] == COUNT["answer"]


def test_workers_and_ranks_need_a_cluster_token(start_cluster):
    cluster = start_cluster(
        TINY_V3,
        decode=0,
        router_flags=["--cluster-token", f"next,{TOKEN}"],
        worker_flags=["--cluster-token", TOKEN, *ONE_THREAD],
    )
    with held_port() as leader:
        unit = ["--ranks", 2, "--leader", leader]
        cluster.start_worker("decode", *unit)
        for place in (["--router", cluster.join], [*unit, "--rank", 1]):
            assert "cluster token is missing" in only_error(run("decode", *MODEL, *place))
            result = run("decode", *MODEL, *place, "--cluster-token", "guess-1234")
            assert "cluster token is wrong" in only_error(result)
            assert "guess-1234" not in result.stderr
        assert len(cluster.workers()) == 1
        cluster.add_worker("decode", *unit, "--rank", 1)
        assert_answers(cluster)


def test_mutual_tls_guards_workers_ranks_and_the_admin_service(start_cluster, pki):
    cluster = start_cluster(
        TINY_V3,
        decode=0,
        router_flags=[*pki.router.flags, *pki.admit],
        worker_flags=[*pki.worker.flags, *pki.admit, *ONE_THREAD],
        authority=pki.root.cert,
    )
    pki.forged.cert.write_bytes(
        pki.forged.cert.read_bytes() + pki.forged.cert.with_stem("leaf").read_bytes()
    )
    intruders = [
        (pki.stranger, "no authority in --tls-cluster-ca has signed it"),
        (pki.server_only, "its key usage lacks clientAuth"),
        (pki.forged, "does not trust the client certificate"),
        (None, "a client certificate is missing"),
    ]
    for identity, cause in intruders:
        flags = [*(identity.flags if identity else []), *pki.trust, "--router", cluster.join]
        assert cause in only_error(run("decode", *MODEL, *flags))
        with grpc_channel(cluster, identity) as channel:
            assert cause in rpc_refusal(channel, STATUS, {})
    with held_port() as leader:
        unit = ["--ranks", 2, "--leader", leader]
        cluster.start_worker("decode", *unit)
        result = run("decode", *MODEL, *unit, "--rank", 1, *pki.stranger.flags, *pki.admit)
        assert "no authority in --tls-cluster-ca has signed it" in only_error(result)
        cluster.add_worker("decode", *unit, "--rank", 1, *pki.rank.flags)
        assert_answers(cluster)
        with grpc_channel(cluster, pki.worker) as channel:
            assert len(rpc(channel, STATUS, {})[0]["workers"]) == 2


def test_an_authority_that_is_only_trusted_admits_nobody(start_cluster, pki, tmp_path):
    """All share one file, in which `public` stands for the system's authorities."""
    public = certify(tmp_path / "public")
    router, outsider = (issue(tmp_path / name, public) for name in ("router", "outsider"))
    config = tmp_path / "tandem.toml"
    config.write_text(f'tls-ca = "{public.cert}"\n')
    env = {"TANDEM_CONFIG": str(config)}
    with held_port() as leader:
        unit = ["--ranks", 2, "--leader", leader]
        for command in (["router", *FREE_PORTS], ["up", *FREE_PORTS], ["decode", *unit]):
            message = only_error(run(*command, *MODEL, *router.flags, env=env))
            assert "give your own authority as --tls-cluster-ca" in message

    guards = {
        "cluster token is missing": ["--cluster-token", TOKEN],
        "no authority in --tls-cluster-ca has signed it": pki.admit,
    }
    for cause, guard in guards.items():
        cluster = start_cluster(
            TINY_V3,
            prefill=0,
            router_flags=[*router.flags, *guard],
            worker_flags=[*pki.worker.flags, *guard, *ONE_THREAD],
            env=env,
            authority=public.cert,
        )
        result = run("decode", *MODEL, "--router", cluster.join, *outsider.flags, env=env)
        assert cause in only_error(result)
        with grpc_channel(cluster, outsider) as channel:
            assert cause in rpc_refusal(channel, STATUS, {})
        assert len(cluster.workers()) == 1


def test_the_systems_authorities_cannot_be_admitted(pki, tmp_path):
    system, with_own = Path("/etc/ssl/certs/ca-certificates.crt"), tmp_path / "bundle.pem"
    with_own.write_text(system.read_text() + pki.root.cert.read_text())
    for bundle in (system, with_own):
        flags = [*pki.router.flags, "--tls-cluster-ca", bundle]
        assert "the system's authorities" in only_error(run("router", *MODEL, *FREE_PORTS, *flags))


def test_a_worker_gives_nothing_to_a_router_that_it_does_not_trust(start_cluster, pki):
    cluster = start_cluster(
        TINY_V3, prefill=0, decode=0, router_flags=pki.router.flags, authority=pki.root.cert
    )
    by_name = cluster.join.replace("127.0.0.1", "localhost")
    doubts = {
        "no authority in --tls-ca has signed it": ["--tls-ca", pki.stranger.cert],
        "it does not name localhost": [*pki.trust, "--router", by_name],
        "then give --tls-ca": [],
    }
    workers = {cause: cluster.start_worker("decode", *flags) for cause, flags in doubts.items()}
    wait_for(lambda: all(cause in each.stderr for cause, each in workers.items()), "the warnings")
    assert cluster.workers() == []


def test_beyond_loopback_a_cluster_needs_a_guard_or_the_flag(start, pki):
    with Network(1) as network, network.on(0):
        for host in ("0.0.0.0", "[::]", network.address(0)):
            router = ["router", *MODEL, *FREE_PORTS, "--join", f"{host}:0"]
            assert "--insecure-cluster" in only_error(run(*router))
        # Neither of these keeps a worker out.
        assert "beyond loopback" in only_error(run(*router, "--api-key", KEY, *pki.router.flags))
        mutual = [*pki.router.flags, *pki.admit]
        for flags in (["--insecure-cluster"], ["--cluster-token", TOKEN], mutual):
            assert start(*router, *flags).ready["join"].startswith(network.address(0))

        rank = ["decode", *MODEL, "--ranks", 2, "--leader", f"{network.address(0)}:7000"]
        assert only_error(run(*rank)).startswith(f"--leader: {network.address(0)} is beyond")

        lone = ["decode", *MODEL, "--metrics", "0.0.0.0:0"]
        assert only_error(run(*lone)).startswith("--metrics: 0.0.0.0 is beyond")


@pytest.mark.parametrize("flag", ["--http", "--grpc"])
def test_beyond_loopback_an_api_needs_a_key_or_the_flag(start, pki, flag):
    with Network(1) as network, network.on(0):
        for host in ("0.0.0.0", "[::]", "0", network.address(0)):
            router = ["router", *MODEL, *FREE_PORTS, flag, f"{host}:0"]
            message = only_error(run(*router))
            assert message.startswith(f"{flag}: ") and "--insecure-api" in message
        # None of these keeps a client out.
        others = ["--insecure-cluster", "--cluster-token", TOKEN, *pki.router.flags, *pki.admit]
        assert "beyond loopback" in only_error(run(*router, *others))
        for flags in (["--insecure-api"], ["--api-key", KEY]):
            assert start(*router, *flags).ready[flag[2:]].startswith(network.address(0))
        assert start(*router, flag, "localhost:0").ready


def test_opening_the_api_does_not_open_drain():
    drain = ("tandem.v1.AdminService/Drain", {"id": "none"})
    exposed = ["--grpc", f"{Network.address(0)}:0", "--insecure-api"]
    with Network(1) as network, network.on(0):
        for flags, code in [([], "UNAUTHENTICATED"), (["--insecure-cluster"], "NOT_FOUND")]:
            cluster = Cluster(TINY_V3, prefill=0, decode=0, router_flags=[*exposed, *flags])
            with cluster, grpc_channel(cluster) as channel:
                rpc_refusal(channel, *drain, code=grpc.StatusCode[code])


def test_a_file_that_cannot_be_used_is_named_with_its_fault(pki, tmp_path):
    cert, key = pki.router.cert, pki.router.key
    cases = [
        ("--tls-cert", b"", "holds no certificate in PEM"),
        ("--tls-cert", openssl("x509", "-in", cert, "-outform", "DER"), "no certificate in PEM"),
        ("--tls-cert", key.read_bytes(), "holds no certificate in PEM"),
        ("--tls-cert", cert.read_bytes()[:-100], "block 2 is damaged or cut off"),
        ("--tls-cert", pki.worker.cert.read_bytes(), "does not belong to --tls-key"),
        ("--tls-cert", openssl("x509", "-in", cert, "-key", key, "-days", -1), "has expired"),
        ("--tls-key", cert.read_bytes(), "holds no private key in PEM"),
        ("--tls-key", key.read_bytes()[:-60], "damaged, indented or cut off"),
        ("--tls-key", openssl("pkey", "-in", key, "-aes128", "-passout", "pass:abcd"), "password"),
        ("--tls-ca", cert.read_text().encode("utf-16"), "which is ASCII text"),
    ]
    router = ["router", *MODEL, *FREE_PORTS, *pki.router.flags]
    bad = tmp_path / "bad.pem"
    for flag, content, cause in cases:
        bad.write_bytes(content)
        message = only_error(run(*router, flag, bad))
        assert message.startswith(f"{flag} {bad}: ") and cause in message
    assert "No such file" in only_error(run(*router, "--tls-ca", tmp_path / "none"))
    assert "need each other" in only_error(run("router", *MODEL, "--tls-cert", cert))
    assert "needs --tls-cert" in only_error(run("router", *MODEL, *FREE_PORTS, *pki.trust))
    pasted = run("router", *MODEL, "--tls-cert", cert, env={"TANDEM_TLS_KEY": key.read_text()})
    assert only_error(pasted) == "--tls-key takes the path of a PEM file, not its text"


def test_one_file_may_hold_all_as_windows_saves_it(start_cluster, pki, tmp_path):
    text = f"{pki.router.key.read_text()}\nsubject=CN = router\n{pki.router.cert.read_text()}"
    both = tmp_path / "both.pem"
    both.write_text(text.rstrip(), encoding="utf-8-sig", newline="\r\n")
    flags = ["--tls-cert", both, "--tls-key", both, "--api-key", f"{KEY}\r\n"]
    cluster = start_cluster(
        TINY_V3, prefill=0, decode=0, router_flags=flags, secret=KEY, authority=pki.root.cert
    )
    assert cluster.workers() == []


@pytest.mark.parametrize(
    "words",
    [["a", "hush-hush"], ["hush-hush,"], ["hush-hush b"], ["hush-hushé"], ["hush-hush" * 500]],
)
def test_a_secret_that_is_refused_is_not_quoted(words):
    message = only_error(run("router", "--api-key", *words), 2)
    assert "--api-key" in message and "hush" not in message
