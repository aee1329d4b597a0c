"""What clients see when queues fill, workers go, and the router stops."""

import json
import signal

import grpc
import openai
import pytest

from support.front_end import ENDLESS, FrontEnd, ask, error_of, events, expected
from support.process import SHORT_TIMEOUT, timeouts, wait_for

CHAT = "/v1/chat/completions"
COUNT = expected("Count from 8 to 15.")
STORY = "Tell a story about Kai."
SAMPLED = {"temperature": 1, "seed": 7, "logprobs": True}


def test_requests_wait_for_a_pool_until_the_queue_is_full():
    with FrontEnd("--max-queue", 2, decode=0) as front_end:
        assert front_end.refusal("/ready", status=503) == "the decode pool has no worker"
        assert json.loads(front_end.get("/health")) == {"status": "alive"}
        patient, impatient = (front_end.send(CHAT, ask(COUNT["question"])) for _ in range(2))
        front_end.await_metric("tandem_requests_waiting", 2)

        with pytest.raises(openai.RateLimitError, match="the queue is full") as full:
            front_end.chat("Hi", stream=True)
        assert full.value.response.headers["Retry-After"] == "1"
        with pytest.raises(grpc.RpcError) as caught:
            front_end.rpc("ChatService/CreateChatCompletion", ask("Hi"))
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED

        impatient.close()
        front_end.await_metric("tandem_requests_waiting", 1)
        assert "the queue is full" in front_end.refusal(CHAT, ask("Hi", n=2), 429)
        assert "3 choices, and the queue holds at most 2" in front_end.refusal(CHAT, ask("Hi", n=3))
        front_end.add_worker("decode")
        assert json.loads(front_end.get("/ready")) == {"status": "ready"}
        reply = json.load(patient.getresponse())
        assert reply["choices"][0]["message"]["content"] == COUNT["answer"]


def test_a_pool_that_stays_empty_fails_new_requests_and_open_streams():
    reason = "the decode pool has had no worker for 0.5 s"
    with FrontEnd(env=timeouts(empty_pool=0.5)) as front_end:
        sse = front_end.chat("Hi", True, **ENDLESS)
        rpc = front_end.start_rpc("ChatService/StreamChatCompletion", ask("Hi", **ENDLESS))
        next(rpc)
        front_end.decode[0].kill()
        assert front_end.refusal(CHAT, ask("Hi"), 503) == reason
        with pytest.raises(openai.APIError, match=reason):
            for chunk in sse:
                assert chunk.choices[0].finish_reason is None
        with pytest.raises(grpc.RpcError) as caught:
            list(rpc)
        assert (caught.value.code(), caught.value.details()) == (
            grpc.StatusCode.UNAVAILABLE,
            reason,
        )


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["dies", "falls silent"])
def test_a_stream_goes_on_unchanged_when_its_decode_worker(fault):
    env = timeouts(worker_heartbeat=SHORT_TIMEOUT) if fault == signal.SIGSTOP else None
    with FrontEnd(env=env) as front_end:
        stream = front_end.chat(STORY, True, **SAMPLED, **ENDLESS)
        wait_for(
            lambda: front_end.metrics()["tandem_generation_tokens_total"] > 70, "a second page"
        )
        front_end.decode[0].send_signal(fault)
        front_end.await_metric("tandem_request_migrations_total", 1)
        before = front_end.metrics()["tandem_generation_tokens_total"]
        spare = front_end.add_worker("decode")
        text = ""
        scores: list[object] = []
        while len(scores) < before + 50:
            (choice,) = next(stream).choices
            text += choice.delta.content
            scores += choice.logprobs.content
        stream.close()

        (baseline,) = front_end.chat(
            STORY, False, **SAMPLED, max_tokens=len(scores), ignore_eos=True
        ).choices
        assert scores == baseline.logprobs.content
        # The baseline answer may be cut inside a character, which the stream still holds back.
        assert baseline.message.content in (text, text + "\N{REPLACEMENT CHARACTER}")
        alive = {front_end.prefill[0].pid, spare.pid}
        wait_for(lambda: {worker["pid"] for worker in front_end.workers()} == alive, "two workers")
        # With a short timeout, a stalled machine can get healthy workers evicted too.
        migrations = front_end.metrics()["tandem_request_migrations_total"]
        log = front_end.router.stderr.splitlines()
        evictions = sum("was silent for" in line and "request" not in line for line in log)
        assert 1 <= migrations <= max(evictions, 1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_pages(stream):
    with FrontEnd() as front_end:
        connection = front_end.send(CHAT, ask("Hi", stream=stream, **ENDLESS))
        wait_for(lambda: front_end.workers()[1]["kv_pages_used"], "decode to hold pages")
        # It reads nothing, and holds up nobody.
        assert front_end.text(COUNT["question"]) == COUNT["answer"]
        connection.close()
        front_end.await_idle()
        assert front_end.metrics()["tandem_requests_total cancelled"] == 1


def test_sigterm_finishes_open_requests_and_refuses_new_ones():
    with FrontEnd(decode=0) as front_end:
        waiting = front_end.send(CHAT, ask(COUNT["question"]))
        front_end.await_metric("tandem_requests_waiting", 1)
        front_end.router.send_signal(signal.SIGTERM)
        wait_for(lambda: "shutting down" in front_end.refusal("/ready", status=503), "the drain")
        assert front_end.refusal(CHAT, ask("Hi"), 503) == "the router is shutting down"
        front_end.start_worker("decode")
        reply = json.load(waiting.getresponse())
        assert reply["choices"][0]["message"]["content"] == COUNT["answer"]
        assert front_end.router.wait() == 0


def test_sigint_ends_open_requests_with_an_error():
    with FrontEnd() as front_end:
        whole = front_end.send(CHAT, ask("Hi", **ENDLESS))
        stream = front_end.send(CHAT, ask("Hi", stream=True, **ENDLESS)).getresponse()
        front_end.await_metric("tandem_requests_running", 2)
        front_end.router.send_signal(signal.SIGINT)
        *_, last = events(stream)
        assert json.loads(last)["error"]["message"] == "the router is shutting down"
        assert error_of(whole.getresponse(), 503) == "the router is shutting down"
        assert front_end.router.wait() == 0
