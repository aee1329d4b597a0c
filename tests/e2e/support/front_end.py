"""Calling a router as its users do: with the `openai` client, plain HTTP and gRPC reflection."""

import http.client
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
import openai
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from prometheus_client.parser import text_string_to_metric_families

from support.cluster import Cluster
from support.process import ROOT, TIMEOUT, wait_for

TINY_V3 = ROOT / "tests/data/tiny-v3"
# Greedy answers from transformers.
EXPECTED = [json.loads(line) for line in (TINY_V3 / "expected.jsonl").read_text().splitlines()]
# With tiny-v3, these fields give an answer that never ends during a test.
ENDLESS = {"max_tokens": 100_000, "ignore_eos": True}
KEEP_ALIVE = b": keep-alive\n"


def expected(question: str) -> dict[str, Any]:
    return next(row for row in EXPECTED if row["question"] == question)


def ask(question: str, **fields: object) -> dict[str, Any]:
    """The fields of a greedy chat request."""
    return {"messages": [{"role": "user", "content": question}], "temperature": 0, **fields}


class FrontEnd(Cluster):
    """A cluster with clients for its front ends. It serves `model` under the name "v3"."""

    def __init__(self, *router_flags: object, model: Path = TINY_V3, **options: Any) -> None:
        flags = ["--threads", 1, *options.pop("worker_flags", [])]
        router = ["--served-name", "v3", *router_flags]
        super().__init__(model, router_flags=router, worker_flags=flags, **options)
        self.folder = model
        self.client = self._stack.enter_context(
            openai.OpenAI(base_url=f"{self.url}/v1", api_key="-", max_retries=0, timeout=TIMEOUT)
        )
        self.channel = self._stack.enter_context(grpc.insecure_channel(self.grpc))
        self.reflection = ProtoReflectionDescriptorDatabase(self.channel)
        self._types = descriptor_pool.DescriptorPool(self.reflection)

    def chat(self, question: str, stream: bool = False, **fields: object) -> Any:
        body = ask(question, **fields)
        return self.client.chat.completions.create(
            model="v3", messages=body.pop("messages"), stream=stream, extra_body=body
        )

    def text(self, question: str, **fields: Any) -> str:
        return self.chat(question, **fields).choices[0].message.content

    def send(self, path: str, body: object = None) -> http.client.HTTPConnection:
        """Sends bytes as they are, anything else as JSON, and None as a GET."""
        connection = http.client.HTTPConnection(self.http, timeout=TIMEOUT)
        self._stack.callback(connection.close)
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, data)
        return connection

    def refusal(self, path: str, body: object = None, status: int = 400) -> str:
        """The message of a request that must fail."""
        return error_of(self.send(path, body).getresponse(), status)

    def start_rpc(self, name: str, request: object) -> Any:
        """Starts a tandem.v1 method, such as "AdminService/Drain", knowing only reflection."""
        service, method_name = name.split("/")
        method = self._types.FindServiceByName(f"tandem.v1.{service}").methods_by_name[method_name]
        message = message_factory.GetMessageClass(method.input_type)()
        data = json_format.ParseDict(request, message).SerializeToString()
        parse = message_factory.GetMessageClass(method.output_type).FromString
        # On the wire, a unary reply is a stream of one message.
        return self.channel.unary_stream(f"/tandem.v1.{name}", None, parse)(data, timeout=TIMEOUT)

    def rpc(self, name: str, request: object) -> list[dict[str, Any]]:
        """The replies as proto JSON, which is what grpcurl prints."""
        return [json_format.MessageToDict(reply) for reply in self.start_rpc(name, request)]

    def metrics(self) -> dict[str, float]:
        """By name and label values, such as "tandem_workers decode"."""
        return {
            " ".join([sample.name, *sample.labels.values()]): sample.value
            for family in text_string_to_metric_families(self.get("/metrics"))
            for sample in family.samples
        }

    def await_metric(self, name: str, value: float) -> None:
        wait_for(lambda: self.metrics()[name] == value, f"{name} to be {value}")

    def await_idle(self) -> None:
        wait_for(
            lambda: not any(each["requests"] or each["kv_pages_used"] for each in self.workers()),
            "all pages to be free",
        )


def error_of(reply: http.client.HTTPResponse, status: int) -> str:
    body = json.load(reply)
    assert reply.status == status, body
    assert set(body["error"]) == {"message", "type", "param", "code"}
    return body["error"]["message"]


def events(reply: http.client.HTTPResponse) -> Iterator[str]:
    """The data of each server-sent event. Keep-alives are left out."""
    for line in reply:
        assert reply.readline() == b"\n"
        if line != KEEP_ALIVE:
            assert line.startswith(b"data: "), line
            yield line.decode().removeprefix("data: ").removesuffix("\n")
