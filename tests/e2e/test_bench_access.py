"""`tandem bench` with keys and TLS."""

import ssl

import pytest

from support.bench import SMALL, one_run, report
from support.certificates import certify, issue
from support.cluster import Cluster
from support.guarded import KEY, SECRETS, TOKEN
from support.process import only_error, run
from support.scripted import Scripted

LOAD = (*SMALL, "--requests", 6, "--concurrency", 3)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return certify(tmp_path_factory.mktemp("tls") / "authority")


@pytest.fixture(scope="module")
def guarded(tiny_llama, authority):
    with Cluster(
        tiny_llama,
        router_flags=issue(authority.cert.with_name("router"), authority).flags,
        worker_flags=["--tls-ca", authority.cert, "--threads", 1],
        env=SECRETS,
        secret=KEY,
        authority=authority.cert,
    ) as cluster:
        yield cluster


@pytest.mark.parametrize("way", ["--server", "--url"])
def test_a_guarded_router_needs_only_its_key_and_authority(guarded, authority, way):
    server = (way, guarded.grpc if way == "--server" else guarded.url)
    trusting = (*server, "--tls-ca", authority.cert)
    found = report(*trusting, "--api-key", KEY, *LOAD)
    assert found["runs"][0]["completed"] == 6
    assert KEY not in str(found)
    assert "API key" in only_error(run("bench", *trusting, "--api-key", "wrong"))
    assert "--tls-ca" in only_error(run("bench", *server, "--tls-ca", authority.key))


def test_counting_devices_over_grpc_needs_the_token(guarded, authority):
    flags = ("--server", guarded.grpc, "--tls-ca", authority.cert, "--api-key", KEY, *LOAD)
    assert "or give --devices" in only_error(run("bench", *flags, "--device-hour-price", 1))
    assert report(*flags, "--device-hour-price", 1, "--cluster-token", TOKEN)["devices"] == 1


def https_server(identity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)
    return context


def test_a_server_that_is_not_trusted_never_sees_the_key(authority, tmp_path):
    misnamed = issue(tmp_path / "misnamed", authority, "DNS:other.test")
    unknown = issue(tmp_path / "unknown", None)
    trust = ("--tls-ca", authority.cert)
    for identity, flags in [(misnamed, trust), (unknown, trust), (unknown, ())]:
        with Scripted(tls=https_server(identity)) as server:
            result = run("bench", "--url", server.url, "--model", "m", "--api-key", KEY, *flags)
        assert "a trial request failed: TLS: " in only_error(result)
        assert not server.calls


def test_the_first_key_and_a_client_certificate_reach_another_server(authority, tmp_path):
    context = https_server(issue(tmp_path / "server", authority))
    context.load_verify_locations(authority.cert)
    context.verify_mode = ssl.CERT_REQUIRED
    with Scripted(tls=context) as server:
        flags = ("--url", server.url, "--tls-ca", authority.cert, "--api-key", "one,two", *LOAD)
        only_error(run("bench", *flags))
        assert one_run(*flags, *issue(tmp_path / "client", authority).flags)["completed"] == 6
    assert {call.authorization for call in server.calls} == {"Bearer one"}
