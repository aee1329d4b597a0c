"""Idle, slow and greedy clients harm nobody else, and take a bounded amount of memory."""

import json
import resource
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import grpc
import pytest

from support.crowd import (
    GRPC_OPENINGS,
    HTTP_OPENINGS,
    PING,
    cap_memory,
    connect,
    crowd,
    http2_frame,
    http2_frames,
    is_open,
    reply_on,
    unread_grpc_call,
    usage,
)
from support.front_end import ENDLESS, FrontEnd, ask, error_of, expected
from support.guarded import grpc_channel, http_status, rpc, rpc_refusal
from support.process import TIMEOUT, wait_for

COUNT = expected("Count from 8 to 15.")
CREATE = "tandem.v1.ChatService/CreateChatCompletion"
STREAM = "tandem.v1.ChatService/StreamChatCompletion"
MIB = 2**20


def assert_both_front_ends_answer(front_end):
    """Asks over HTTP and over gRPC, each on a new connection."""
    replies = [front_end.post("/v1/chat/completions", ask(COUNT["question"]))]
    with grpc_channel(front_end) as channel:
        replies += rpc(channel, CREATE, ask(COUNT["question"]))
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == [COUNT["answer"]] * 2


def peak_mib(front_end):
    return usage(front_end.router, "VmHWM") / 1024


@pytest.mark.skipif(resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 4096, reason="ulimit -Hn")
def test_requests_pass_a_thousand_idle_and_trickling_connections_on_each_front_end():
    with FrontEnd("--client-timeout", 3600) as front_end:
        assert_both_front_ends_answer(front_end)
        memory, threads = peak_mib(front_end), usage(front_end.router, "Threads")
        with (
            crowd(front_end.http, HTTP_OPENINGS, 1000) as on_http,
            crowd(front_end.grpc, GRPC_OPENINGS, 1000) as on_grpc,
        ):
            assert_both_front_ends_answer(front_end)
            # They are all still open, so the answers did not wait for any of them to close.
            assert all(map(is_open, on_http + on_grpc))
            assert usage(front_end.router, "Threads") < threads + 50
            assert peak_mib(front_end) < memory + 200


def test_with_few_descriptors_the_idlest_make_room_and_streams_go_on():
    with FrontEnd("--client-timeout", 3600) as front_end:
        resource.prlimit(front_end.router.pid, resource.RLIMIT_NOFILE, (256, 256))
        sse = front_end.chat("Hi", True, **ENDLESS)
        stream = front_end.start_rpc("ChatService/StreamChatCompletion", ask("Hi", **ENDLESS))
        next(stream)
        with (
            crowd(front_end.http, HTTP_OPENINGS, 300) as on_http,
            crowd(front_end.grpc, GRPC_OPENINGS, 300) as on_grpc,
            crowd(front_end.join, GRPC_OPENINGS, 300) as on_join,
        ):
            # 40%, 40% and 10% of 256.
            for connections, share in [(on_http, 102), (on_grpc, 102), (on_join, 25)]:
                wait_for(lambda: sum(map(is_open, connections)) < share, "room")  # noqa: B023
                assert is_open(connections[-1]) and not is_open(connections[0])
            assert_both_front_ends_answer(front_end)
            front_end.add_worker("decode")
        metrics = front_end.metrics()
        assert metrics["tandem_requests_running"] == 2
        assert metrics["tandem_request_migrations_total"] == 0
        sse.close()
        stream.cancel()


def test_the_timeout_ends_idle_and_trickling_connections_but_no_request_that_waits():
    with FrontEnd("--client-timeout", 3, decode=0) as front_end, ThreadPoolExecutor(1) as pool:
        over_http = front_end.send("/v1/chat/completions", ask(COUNT["question"]))
        over_grpc = pool.submit(rpc, front_end.channel, CREATE, ask(COUNT["question"]))
        front_end.await_metric("tandem_requests_waiting", 2)
        with (
            crowd(front_end.http, [*HTTP_OPENINGS], 4) as on_http,
            crowd(front_end.grpc, GRPC_OPENINGS, 2) as on_grpc,
        ):
            # The 100 s are less than the default --client-timeout, so only the flag can pass.
            wait_for(lambda: not any(map(is_open, on_http + on_grpc)), "the timeout", 100)
        front_end.add_worker("decode")
        for reply in [json.load(over_http.getresponse()), *over_grpc.result()]:
            assert reply["choices"][0]["message"]["content"] == COUNT["answer"]


def test_a_deadline_cancels_the_work_whether_it_waits_or_runs():
    late = {"timeout": 0.5, "code": grpc.StatusCode.DEADLINE_EXCEEDED}

    def expect_cancellation(method, request):
        before = front_end.metrics()["tandem_requests_total cancelled"]

        # On a stalled machine, the deadline can pass before the call has reached the router.
        def cancelled():
            rpc_refusal(front_end.channel, method, request, **late)
            front_end.await_metric("tandem_requests_waiting", 0)
            front_end.await_metric("tandem_requests_running", 0)
            return front_end.metrics()["tandem_requests_total cancelled"] > before

        wait_for(cancelled, "a call to be cancelled")

    with FrontEnd(decode=0) as front_end:
        expect_cancellation(CREATE, ask("Hi"))
        front_end.add_worker("decode")
        for method in (CREATE, STREAM):
            expect_cancellation(method, ask("Hi", **ENDLESS))
        front_end.await_idle()


@pytest.fixture
def router():
    with FrontEnd(prefill=0, decode=0) as front_end:
        yield front_end


@pytest.mark.parametrize(
    ("opening", "status"),
    [
        (b"Content-Length: 33554433\r\n\r\n", 413),
        (b"Content-Length: 33554433\r\nExpect: 100-continue\r\n\r\n", 413),
        (b"Transfer-Encoding: chunked\r\n\r\n2000001\r\n", 413),
        (b"Transfer-Encoding: chunked\r\n\r\n1;" + b"x" * 40_000, 431),
        (b"Transfer-Encoding: chunked\r\n\r\n0\r\n" + b"A: b\r\n" * 8000, 431),
        (b"A: b\r\n" * 8000, 431),
    ],
    ids=["length", "asks first", "chunk", "extension", "trailer", "headers"],
)
def test_what_is_too_long_is_refused_before_its_end(router, opening, status):
    with connect(router.http, b"POST /tokenize HTTP/1.1\r\n" + opening) as connection:
        assert "over 32" in error_of(reply_on(connection), status)


def test_stalled_uploads_give_way_to_new_ones(router):
    memory = peak_mib(router)
    upload = b"POST /tokenize HTTP/1.1\r\nContent-Length: 33554432\r\n\r\n" + bytes(31 * MIB)
    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(router.http, upload)) for _ in range(32)]
        assert "too many bodies" in error_of(reply_on(stalled[0]), 429)
        assert router.post("/tokenize", {"prompt": "a", "user": "u" * MIB})["count"] > 0
        assert select.select(stalled[-1:], [], [], 0)[0] == []
    # They sent 992 MiB, and may hold 256.
    assert peak_mib(router) < memory + 600


def test_a_length_that_is_only_announced_takes_no_memory(router):
    cap_memory(router.router, 200)
    opening = b"POST /tokenize HTTP/1.1\r\nContent-Length: 30000000\r\n\r\n{"
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(router.http, opening)) for _ in range(100)]
        assert router.post("/tokenize", {"prompt": "a", "user": "u" * 8 * MIB})["count"] > 0
        assert all(map(is_open, idle))


def test_large_requests_that_come_faster_than_they_are_read_are_refused(router):
    """How many are refused depends on the machine's speed, but the bound on memory does not."""
    memory = peak_mib(router)
    body = json.dumps({"prompt": "a", "user": "u" * 16 * MIB}).encode()
    replies = [each.getresponse() for each in [router.send("/tokenize", body) for _ in range(60)]]
    for reply in replies[1:]:
        assert reply.status == 200 or "MiB of requests already wait" in error_of(reply, 429)
    assert replies[0].status == 200
    assert peak_mib(router) < memory + 600
    assert router.send("/tokenize", body).getresponse().status == 200


def test_a_compressed_grpc_message_is_not_inflated(router):
    memory = peak_mib(router)
    call = router.channel.unary_unary(f"/{CREATE}")
    with pytest.raises(grpc.RpcError) as caught:
        call(bytes(200 * MIB), timeout=TIMEOUT, compression=grpc.Compression.Gzip)
    assert caught.value.code() == grpc.StatusCode.UNIMPLEMENTED
    assert "gzip" in caught.value.details()
    assert peak_mib(router) < memory + 100


def test_idle_reflection_calls_take_a_bounded_number_of_threads(router):
    threads = usage(router.router, "Threads")
    done = threading.Event()

    def silence():
        done.wait()
        yield from ()

    method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    calls = [router.channel.stream_stream(method)(silence()) for _ in range(200)]
    try:
        wait_for(lambda: sum(call.done() for call in calls) >= 200 - 64, "the refusals")
        assert usage(router.router, "Threads") < threads + 100
        assert router.channel.unary_unary("/tandem.v1.AdminService/GetStatus")(b"")
        assert http_status(router, "/health", None) == 200
    finally:
        done.set()
    for call in calls:
        with suppress(grpc.RpcError):
            list(call)


def is_healthy(address):
    options = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(address, options) as channel, suppress(grpc.RpcError):
        return channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=TIMEOUT)
    return None


@pytest.mark.parametrize(
    ("port", "method", "message", "share"),
    [
        ("grpc", "/tandem.v1.AdminService/GetStatus", b"", 102),
        ("join", "/tandem.cluster.WorkerService/Join", None, 25),
    ],
    ids=["replies that are never read", "workers that never say hello"],
)
def test_calls_that_are_stuck_cannot_fill_a_port(router, port, method, message, share):
    resource.prlimit(router.router.pid, resource.RLIMIT_NOFILE, (256, 256))
    address = getattr(router, port)
    with ExitStack() as stack:

        def add_stuck_call():
            with suppress(ConnectionError):
                connection = stack.enter_context(
                    connect(address, unread_grpc_call(method, message))
                )
                # The router answers this after it has read the call.
                connection.sendall(http2_frame(PING, 0, 0, bytes(8)))
                return PING in http2_frames(connection)

        for _ in range(share + 10):
            wait_for(add_stuck_call, "room for a call")
        wait_for(lambda: is_healthy(address), "room for another client")
