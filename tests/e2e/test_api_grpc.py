"""The gRPC front end, through a client that learns the messages by reflection, as grpcurl does."""

import json

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from support.front_end import ENDLESS, FrontEnd, ask, expected
from support.process import TIMEOUT, wait_for

CREATE = "ChatService/CreateChatCompletion"
STREAM = "ChatService/StreamChatCompletion"
GREET = expected("Greet the world.")
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def front_end():
    with FrontEnd() as started:
        yield started


def test_reflection_lists_and_describes_the_services(front_end):
    services = {"tandem.v1.ChatService", "tandem.v1.AdminService", "grpc.health.v1.Health"}
    assert services <= set(front_end.reflection.get_services())
    assert all(front_end.reflection.FindFileContainingSymbol(name) for name in services)


def test_a_reply_in_proto_json_has_openais_shape(front_end):
    (reply,) = front_end.rpc(CREATE, ask(GREET["question"]))
    message = {"role": "assistant", "content": GREET["answer"]}
    assert reply["choices"] == [{"index": 0, "message": message, "finish_reason": "stop"}]
    assert reply["usage"] == front_end.post("/v1/chat/completions", ask(GREET["question"]))["usage"]


def test_a_stream(front_end):
    request = ask(GREET["question"], stream_options={"include_usage": True})
    *chunks, last = front_end.rpc(STREAM, request)
    choices = [chunk["choices"][0] for chunk in chunks]
    assert "".join(choice["delta"]["content"] for choice in choices) == GREET["answer"]
    assert (choices[0]["delta"]["role"], choices[-1]["finish_reason"]) == ("assistant", "stop")
    assert not any("finish_reason" in choice for choice in choices[:-1])
    assert "choices" not in last
    assert last["usage"]["completion_tokens"] == len(GREET["answer_ids"])


def test_sampling_fields_mean_what_they_mean_over_http(front_end):
    request = ask("Tell a story about Kai.", max_tokens=60, ignore_eos=True, stop=["zebra"])
    request |= {
        "temperature": 1.7,
        "seed": -(2**62) - 1,
        "top_p": 0.99,
        "top_k": 50,
        "min_p": 0.001,
    }
    request |= {"presence_penalty": 0.3, "frequency_penalty": 0.2, "repetition_penalty": 1.1}
    request |= {"logit_bias": {"300": 5}, "logprobs": True, "top_logprobs": 2}
    ours = front_end.rpc(CREATE, request)[0]["choices"][0]
    theirs = front_end.post("/v1/chat/completions", request)["choices"][0]
    # Proto JSON has no nulls.
    assert {"reasoning_content": None} | ours["message"] == theirs["message"]
    for one, other in zip(ours["logprobs"]["content"], theirs["logprobs"]["content"], strict=True):
        assert one["logprob"] == pytest.approx(other["logprob"])
        assert (one.get("bytes", []), len(one["top_logprobs"])) == (other["bytes"], 2)


@pytest.mark.parametrize("method", [CREATE, STREAM])
@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"messages": []}, Code.INVALID_ARGUMENT, "messages is missing"),
        ({"temperature": "NaN"}, Code.INVALID_ARGUMENT, "temperature must be a number"),
        ({"max_tokens": 10**6}, Code.INVALID_ARGUMENT, "exceed the context"),
        ({"n": 0}, Code.INVALID_ARGUMENT, "n must be a whole number"),
        ({"tools": [{"type": "function"}]}, Code.INVALID_ARGUMENT, "function.name is missing"),
        ({"model": "世界" * 9999}, Code.NOT_FOUND, "does not exist"),
    ],
)
def test_a_failure_is_a_status(front_end, method, fields, code, words):
    with pytest.raises(grpc.RpcError) as caught:
        front_end.rpc(method, ask("Hi", **fields))
    assert caught.value.code() == code
    assert words in caught.value.details()


def test_a_message_may_have_32_mib(front_end):
    assert front_end.rpc(CREATE, ask("Hi", max_tokens=1, user="u" * (31 << 20)))[0]["choices"]
    with pytest.raises(grpc.RpcError) as caught:
        front_end.rpc(CREATE, ask("Hi", user="u" * (32 << 20)))
    assert caught.value.code() == Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize("method", [CREATE, STREAM])
@pytest.mark.parametrize("data", [b"\xff\xff", b"\x0a\x01\xff"], ids=["no message", "not utf-8"])
def test_bytes_that_are_no_request_harm_nobody(front_end, method, data):
    with pytest.raises(grpc.RpcError):
        list(front_end.channel.unary_stream(f"/tandem.v1.{method}")(data, timeout=TIMEOUT))
    assert front_end.text(GREET["question"]) == GREET["answer"]


@pytest.mark.parametrize("method", [CREATE, STREAM])
def test_cancelling_a_call_frees_its_pages(front_end, method):
    call = front_end.start_rpc(method, ask("Hi", **ENDLESS))
    wait_for(lambda: front_end.workers()[1]["kv_pages_used"], "decode to hold pages")
    call.cancel()
    front_end.await_idle()
    for _ in range(100):
        front_end.start_rpc(method, ask("Hi", **ENDLESS)).cancel()
    assert front_end.text(GREET["question"]) == GREET["answer"]
    front_end.await_idle()


def test_status_is_what_http_shows(front_end):
    front_end.await_idle()

    def lasting(status):
        """The rates are of a window that moves between two calls."""
        pools = [
            (pool["pool"], pool["workers"], pool["desired_workers"]) for pool in status["pools"]
        ]
        return status["model"], status["workers"], pools

    def agree():
        (status,) = front_end.rpc("AdminService/GetStatus", {})
        assert status["model"] == "v3"
        return lasting(status) == lasting(json.loads(front_end.get("/status")))

    # A worker's report may come between the two calls.
    wait_for(agree, "both front ends to show the same")
    pids = [front_end.prefill[0].pid, front_end.decode[0].pid]
    assert [worker["pid"] for worker in front_end.workers()] == pids


def test_health_follows_the_pools_and_drain_ends_a_worker():
    with FrontEnd(decode=0) as front_end:
        health = health_pb2_grpc.HealthStub(front_end.channel)
        request, reply = health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse
        assert health.Check(request(), timeout=TIMEOUT).status == reply.SERVING
        watch = health.Watch(request(service="tandem.v1.ChatService"), timeout=TIMEOUT)
        assert next(watch).status == reply.NOT_SERVING
        decode = front_end.add_worker("decode")
        assert next(watch).status == reply.SERVING

        with pytest.raises(grpc.RpcError) as caught:
            front_end.rpc("AdminService/Drain", {"id": "nobody"})
        assert caught.value.code() == Code.NOT_FOUND
        front_end.rpc("AdminService/Drain", {"id": decode.ready["id"]})
        assert next(watch).status == reply.NOT_SERVING
        assert decode.wait() == 0
