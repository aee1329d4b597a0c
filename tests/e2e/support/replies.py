"""One chat request asked in four ways: whole and streamed, over HTTP and over gRPC."""

import json
from collections.abc import Iterable
from typing import Any

from support.front_end import FrontEnd, events


def add_up(chunks: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The choices that a stream's chunks make, as a client assembles them."""
    choices: dict[int, dict[str, Any]] = {}
    for piece in (piece for chunk in chunks for piece in chunk.get("choices", [])):
        delta = piece["delta"]
        assert (delta.get("role") == "assistant") == (piece["index"] not in choices)
        choice = choices.setdefault(piece["index"], {"message": {}, "finish_reason": None})
        assert choice["finish_reason"] is None
        choice["finish_reason"] = piece.get("finish_reason")
        message = choice["message"]
        for key in ("content", "reasoning_content"):
            message[key] = message.get(key, "") + (delta.get(key) or "")
        for call in delta.get("tool_calls", []):
            calls = message.setdefault("tool_calls", [])
            if call["index"] == len(calls):
                calls.append(call)
            else:
                assert (set(call), set(call["function"])) == ({"index", "function"}, {"arguments"})
                calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]
    return [choices[index] for index in range(len(choices))]


def summarize(choice: dict[str, Any]) -> tuple[str, str, list[tuple[str, str]], str]:
    """Reasoning, content, calls and the finish reason."""
    message = choice["message"]
    calls = message.get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    assert all(call["id"] and call["type"] == "function" for call in calls)
    return (
        message.get("reasoning_content") or "",
        message.get("content") or "",
        [(call["function"]["name"], call["function"]["arguments"]) for call in calls],
        choice["finish_reason"],
    )


def for_grpc(request: dict[str, Any]) -> dict[str, Any]:
    """With schemas as text, and a function to call by its bare name."""
    request = json.loads(json.dumps(request))
    for tool in request.get("tools", []):
        if "parameters" in tool["function"]:
            tool["function"]["parameters"] = json.dumps(tool["function"]["parameters"])
    if wrapper := request.get("response_format", {}).get("json_schema"):
        wrapper["schema"] = json.dumps(wrapper["schema"])
    if isinstance(request.get("tool_choice"), dict):
        request["tool_choice"] = request["tool_choice"]["function"]["name"]
    return request


def every_way(front_end: FrontEnd, request: dict[str, Any]) -> list[Any]:
    """Returns a summary of each choice, after checking that all four ways agree."""
    path = "/v1/chat/completions"
    *chunks, done = events(front_end.send(path, request | {"stream": True}).getresponse())
    assert done == "[DONE]"
    whole, *others = [
        [summarize(choice) for choice in choices]
        for choices in (
            front_end.post(path, request)["choices"],
            add_up(map(json.loads, chunks)),
            front_end.rpc("ChatService/CreateChatCompletion", for_grpc(request))[0]["choices"],
            add_up(front_end.rpc("ChatService/StreamChatCompletion", for_grpc(request))),
        )
    ]
    assert others == [whole] * 3
    return whole
