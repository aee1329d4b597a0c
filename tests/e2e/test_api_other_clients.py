"""Fields that clients of other servers send as a matter of course."""

import json

from support.answers import Call, random_request
from support.front_end import ask, events

CHAT = "/v1/chat/completions"
QUESTION = ask("Hi", max_tokens=12, ignore_eos=True)


def test_every_chunk_can_have_the_usage_so_far(tiny_cluster):
    options = {"include_usage": True, "continuous_usage_stats": True}
    call = Call(tiny_cluster.http, random_request(1, 20, 40) | {"stream_options": options})
    *chunks, done = events(call.reply())
    usages = [json.loads(chunk)["usage"] for chunk in chunks]
    counts = [usage["completion_tokens"] for usage in usages]
    assert (done, counts[0] > 0, counts[-2:]) == ("[DONE]", True, [40, 40])
    assert counts == sorted(counts)
    assert {usage["total_tokens"] - usage["completion_tokens"] for usage in usages} == {20}


def test_fields_that_ask_for_nothing_new_change_nothing(tiny_cluster):
    expected = tiny_cluster.post(CHAT, QUESTION)["choices"]
    # This model's template has no switch for reasoning.
    for fields in ({"max_new_tokens": 12}, {"n_predict": 12}, {"enable_thinking": True}):
        assert tiny_cluster.post(CHAT, QUESTION | fields)["choices"] == expected
