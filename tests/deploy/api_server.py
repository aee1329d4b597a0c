"""A real kube-apiserver with etcd, and no controllers or nodes."""

import json
import secrets
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from containers import answers
from programs import call, find

from support.network import Network
from support.process import TIMEOUT, Process, wait_for

SERVER = "https://127.0.0.1:6443"


@dataclass
class Api:
    kubeconfig: Path
    token: str
    tls: ssl.SSLContext

    def send(self, path: str, body: object = None) -> tuple[int, Any, list[str]]:
        """GET, or POST of `body`. Returns the status, the reply and the server's warnings."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(SERVER + path, data, headers)
        try:
            reply = urllib.request.urlopen(request, timeout=TIMEOUT, context=self.tls)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            return reply.status, yaml.safe_load(reply.read()), reply.headers.get_all("Warning", [])

    def create(self, path: str, body: object, dry: bool = False) -> None:
        """Creates a resource, which the server must accept with no unknown field or warning."""
        query = "?fieldValidation=Strict" + "&dryRun=All" * dry
        status, reply, warnings = self.send(path + query, body)
        assert (status, warnings) == (201, []), reply

    def helm(self, *arguments: object, values: object = None) -> str:
        options = ["--kubeconfig", self.kubeconfig]
        return call("helm", *arguments, *options, input=yaml.safe_dump(values or {}))


@contextmanager
def api_server(folder: Path) -> Iterator[Api]:
    """During the `with` block, the thread is in the server's network namespace."""
    etcd, apiserver = find("etcd"), find("kube-apiserver")
    key, certificate, token = folder / "key", folder / "certificate", secrets.token_hex(16)
    new = "req -x509 -noenc -newkey rsa:2048 -subj /CN=api -addext subjectAltName=IP:127.0.0.1"
    call("openssl", *new.split(), "-keyout", key, "-out", certificate)
    (folder / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": SERVER, "certificate-authority": str(certificate)}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    api = Api(folder / "kubeconfig", token, ssl.create_default_context(cafile=certificate))
    api.kubeconfig.touch(0o600)
    api.kubeconfig.write_text(yaml.safe_dump(config))
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": Network.address(0),
        "tls-cert-file": certificate,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens",
        "service-account-issuer": SERVER,
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.96.0.0/24",
    }

    with ExitStack() as stack:
        stack.enter_context(stack.enter_context(Network(1)).on(0))
        stack.enter_context(Process("--data-dir", folder / "etcd", program=etcd))
        wait_for(lambda: answers("http://127.0.0.1:2379/health"), "etcd")
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        server = stack.enter_context(Process(*arguments, program=apiserver))

        def ready() -> bool:
            assert server.running
            try:
                return api.send("/readyz")[0] == 200
            except (OSError, yaml.YAMLError):
                return False

        wait_for(ready, "kube-apiserver")
        yield api
