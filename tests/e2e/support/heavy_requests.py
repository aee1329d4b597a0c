"""Requests that cost a router much, and mock workers that generate large replies quickly."""

import http.client
import json
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from support.front_end import TINY_V3, FrontEnd, ask
from support.mock_workers import MockWorkers, messages
from support.process import TIMEOUT
from support.stubs import stubs

chat_messages, _ = stubs("v1.chat")
# In tiny-v3's vocabulary, these are pieces of words.
WORDS = range(300, 1000)
STEP_TOKENS = 50


def score(rank: int) -> float:
    """The log-probability that BulkWorkers give the token of this rank. The first is chosen."""
    return -(rank + 1) / 7


class BulkWorkers(MockWorkers):
    """Each answer runs to `max_tokens`, and repeats `vocabulary`.

    No answer gets its last token until `together` answers have had all their others.
    """

    def __init__(self, front_end: FrontEnd) -> None:
        self.vocabulary: list[int] = list(WORDS)
        self.together = 1
        self._sequences: dict[int, Any] = {}
        self._endings: list[dict[str, Any]] = []
        # Scoring a prompt takes a real worker far longer than it takes the router to read the
        # scores. So the next prompt is scored only once the router has answered with a Start.
        self._scoring = threading.Semaphore()
        super().__init__(front_end)

    def _answer(self, message: Any) -> Iterator[dict[str, Any]]:
        if message.HasField("prefill"):
            attempt, sequence = message.prefill.attempt, message.prefill.sequence
            self._sequences[attempt] = sequence
            yield {"computing": {"attempt": attempt}}
            output = self._output(attempt, 0, 1)
            if sequence.score_prompt:
                assert self._scoring.acquire(timeout=TIMEOUT)
                output.prompt_logprobs.extend([output.logprobs[0]] * (len(sequence.tokens) - 1))
            yield {"tokens": {"outputs": [output]}}
            if not message.prefill.sends_kv:
                yield {"done": {"attempt": attempt}}
        elif message.HasField("start"):
            attempt = message.start.attempt
            if self._sequences[attempt].score_prompt:
                self._scoring.release()
            last = self._sequences[attempt].max_tokens - 1
            for begin in range(1, last, STEP_TOKENS):
                output = self._output(attempt, begin, min(begin + STEP_TOKENS, last))
                yield {"tokens": {"outputs": [output]}}
            self._endings.append({"tokens": {"outputs": [self._output(attempt, last, last + 1)]}})
            if len(self._endings) >= self.together:
                yield from self._endings
                self._endings = []
        else:
            yield from super()._answer(message)

    def _output(self, attempt: int, begin: int, end: int) -> Any:
        tokens = [self.vocabulary[index % len(self.vocabulary)] for index in range(begin, end)]
        output = messages.Tokens.Output(attempt=attempt, tokens=tokens)
        sampling = self._sequences[attempt].sampling
        if sampling.HasField("top_logprobs"):
            ranks = range(sampling.top_logprobs)
            scores = messages.Logprobs(
                logprob=score(0),
                top_tokens=[WORDS[rank] for rank in ranks],
                top_logprobs=map(score, ranks),
            )
            output.logprobs.extend([scores] * len(tokens))
        return output


@contextmanager
def bulk_cluster(model: Path = TINY_V3) -> Iterator[tuple[FrontEnd, BulkWorkers]]:
    with FrontEnd(model=model, prefill=0, decode=0) as front_end, BulkWorkers(front_end) as workers:
        yield front_end, workers


@dataclass(frozen=True)
class LargeRequest:
    """`target` is an HTTP path, or a method of ChatService."""

    target: str
    fields: dict[str, Any]
    # What the router needs for the request itself, however small its reply is.
    request_bytes: int = 0

    def reply(self, front_end: FrontEnd, **changes: object) -> bytes:
        fields = self.fields | changes
        if self.target.startswith("/"):
            reply = front_end.send(self.target, json.dumps(fields).encode()).getresponse()
            assert reply.status == 200, reply.read()
            return reply.read()
        message = getattr(chat_messages, self.target.removeprefix("Create") + "Request")(**fields)
        options = [("grpc.max_receive_message_length", -1)]
        with grpc.insecure_channel(front_end.grpc, options) as channel:
            call = channel.unary_unary(f"/tandem.v1.ChatService/{self.target}")
            return bytes(call(message.SerializeToString(), timeout=TIMEOUT))

    def warm_up(self, front_end: FrontEnd, workers: BulkWorkers) -> None:
        """Has the router load the code that this request needs, and readies the workers for it."""
        self.reply(front_end, n=1, max_tokens=2, **({} if "n" in self.fields else {"prompt": "a"}))
        workers.together = self.fields.get("n", 1)


def json_answer_for_another_client(front_end: FrontEnd) -> str:
    """Asks for JSON from a second loopback address."""
    request = ask("Hi", max_tokens=8, response_format={"type": "json_object"})
    connection = http.client.HTTPConnection(front_end.http, None, TIMEOUT, ("127.0.0.2", 0))
    with closing(connection):
        connection.request("POST", "/v1/chat/completions", json.dumps(request))
        return str(json.load(connection.getresponse())["choices"][0]["message"]["content"])


# The compiler works on this pattern until it reaches its limit.
HEAVY_SCHEMA = ask(
    "Hi",
    response_format={
        "type": "json_schema",
        "json_schema": {"schema": {"type": "string", "pattern": "a.{40}$"}},
    },
)
SCORED_CHAT = ask("Hi", n=128, max_tokens=400, logprobs=True, top_logprobs=20)
SCORED_ECHO = {"n": 64, "max_tokens": 2, "echo": True, "logprobs": 5}
LONG_TEXT = ask("Hi", n=64, max_tokens=30_000)
# The router keeps the ids of a running answer, streamed or not, so that it can be moved.
TEXT_IDS = 4 * 64 * 30_000
DIGITS = "1 2 " * 500_000
PROMPT = list(WORDS) * 6
LARGE_REQUESTS = {
    "chat, n 128, 400 tokens, 20 top_logprobs": LargeRequest("/v1/chat/completions", SCORED_CHAT),
    "the same chat over gRPC": LargeRequest("CreateChatCompletion", SCORED_CHAT),
    "echo of 4,200 tokens, n 64, 5 logprobs": LargeRequest(
        "/v1/completions", SCORED_ECHO | {"prompt": PROMPT}
    ),
    "the same echo over gRPC": LargeRequest(
        "CreateCompletion", SCORED_ECHO | {"prompt_token_ids": [{"ids": PROMPT}]}
    ),
    "text alone, n 64, 30,000 tokens": LargeRequest("/v1/chat/completions", LONG_TEXT, TEXT_IDS),
    "the same text over gRPC": LargeRequest("CreateChatCompletion", LONG_TEXT, TEXT_IDS),
    # The text is in the body, in the JSON parser's two buffers, and in the request.
    "/tokenize, 2,000,000 tokens": LargeRequest("/tokenize", {"prompt": DIGITS}, 4 * len(DIGITS)),
}
