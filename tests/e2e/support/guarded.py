"""Clients for a router that needs authentication, with or without TLS, that send any secret."""

import http.client
import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import grpc
import openai
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support.certificates import Identity
from support.cluster import Cluster
from support.process import TIMEOUT

KEY, OTHER_KEY, TOKEN = "sk-new-5d1c", "sk-old-77aa", "cluster-90be"
SECRETS = {"TANDEM_API_KEY": f"{KEY},{OTHER_KEY}", "TANDEM_CLUSTER_TOKEN": TOKEN}


def openai_client(cluster: Cluster, key: str) -> openai.OpenAI:
    transport = openai.DefaultHttpxClient(verify=cluster.tls or True)
    return openai.OpenAI(
        base_url=f"{cluster.url}/v1", api_key=key, max_retries=0, http_client=transport
    )


def http_connection(cluster: Cluster) -> http.client.HTTPConnection:
    if cluster.tls:
        return http.client.HTTPSConnection(cluster.http, timeout=TIMEOUT, context=cluster.tls)
    return http.client.HTTPConnection(cluster.http, timeout=TIMEOUT)


def http_status(cluster: Cluster, path: str, authorization: str | None, body: object = None) -> int:
    headers = {} if authorization is None else {"Authorization": authorization}
    data = None if body is None else json.dumps(body).encode()
    with closing(http_connection(cluster)) as connection:
        connection.request("POST" if data else "GET", path, data, headers)
        reply = connection.getresponse()
        reply.read()
        return reply.status


@contextmanager
def grpc_channel(cluster: Cluster, identity: Identity | None = None) -> Iterator[grpc.Channel]:
    """A channel that shares its connection with no other channel."""
    options = [("grpc.use_local_subchannel_pool", 1)]
    if cluster.authority is None:
        channel = grpc.insecure_channel(cluster.grpc, options)
    else:
        files = [cluster.authority, *([identity.key, identity.cert] if identity else [])]
        credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in files))
        channel = grpc.secure_channel(cluster.grpc, credentials, options)
    with channel:
        yield channel


def rpc(
    channel: grpc.Channel, name: str, request: object, secret: str | None = None, **options: Any
) -> list[dict[str, Any]]:
    """Calls a method such as "tandem.v1.AdminService/Drain". `options` go to grpc."""
    types = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = types.FindServiceByName(name.split("/")[0]).methods_by_name[name.split("/")[1]]
    take, give = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    call = channel.unary_stream(f"/{name}", take.SerializeToString, give.FromString)
    metadata = [("authorization", f"Bearer {secret}")] if secret else []
    options = {"timeout": TIMEOUT, "metadata": metadata} | options
    replies = call(json_format.ParseDict(request, take()), **options)
    return [json_format.MessageToDict(reply) for reply in replies]


def rpc_refusal(*arguments: Any, code: grpc.StatusCode | None = None, **options: Any) -> str:
    """The message of an `rpc` that must fail, by default as UNAUTHENTICATED."""
    try:
        rpc(*arguments, **options)
    except grpc.RpcError as error:
        assert error.code() == (code or grpc.StatusCode.UNAUTHENTICATED), error
        return error.details()
    raise AssertionError("the call was let through")
