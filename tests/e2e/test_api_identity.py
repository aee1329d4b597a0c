"""Replies say which model gave them."""

import json
import re

from support.front_end import FrontEnd, ask, events

USAGE = {"max_tokens": 3, "stream_options": {"include_usage": True}}


def test_every_reply_and_chunk_has_the_fingerprint_though_it_was_queued_before_any_worker():
    with FrontEnd(prefill=0, decode=0) as front_end:
        early = front_end.send(
            "/v1/chat/completions", ask("Hi", stream=True, **USAGE)
        ).getresponse()
        front_end.add_worker("prefill")
        front_end.add_worker("decode")
        replies = [json.loads(event) for event in events(early) if event != "[DONE]"]
        for path, name, request in [
            ("/v1/chat/completions", "ChatCompletion", ask("Hi", **USAGE)),
            ("/v1/completions", "Completion", {"prompt": ["Hi"]} | USAGE),
        ]:
            *chunks, _ = events(front_end.send(path, request | {"stream": True}).getresponse())
            replies += [*map(json.loads, chunks), front_end.post(path, request)]
            replies += front_end.rpc(f"ChatService/Create{name}", request)
            replies += front_end.rpc(f"ChatService/Stream{name}", request)
    (fingerprint,) = {reply["system_fingerprint"] for reply in replies}
    assert re.fullmatch("fp_[0-9a-f]{16}", fingerprint)
