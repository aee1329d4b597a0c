"""grpcurl, which knows the API only through reflection."""

import json
import shutil
import subprocess

import pytest

from support.process import TIMEOUT

pytestmark = pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")

QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 7,
    "temperature": 0,
}
ANSWER = "The capital of France is Paris."


def grpcurl(cluster, method, request=None):
    data = [] if request is None else ["-d", json.dumps(request)]
    command = ["grpcurl", "-plaintext", *data, cluster.grpc, method]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def replies(cluster, method, request=None):
    result = grpcurl(cluster, method, request)
    assert result.returncode == 0, result.stderr
    return json.loads("[" + result.stdout.replace("\n}\n{", "},{") + "]")


def test_one_reply_has_openais_field_names(smollm_cluster):
    [reply] = replies(smollm_cluster, "tandem.v1.ChatService/CreateChatCompletion", QUESTION)
    [choice] = reply["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (ANSWER, "length")
    assert reply["usage"]["completion_tokens"] == 7


def test_a_stream(smollm_cluster):
    chunks = replies(smollm_cluster, "tandem.v1.ChatService/StreamChatCompletion", QUESTION)
    deltas = [choice["delta"] for chunk in chunks for choice in chunk.get("choices", [])]
    assert "".join(delta.get("content", "") for delta in deltas) == ANSWER


def test_list_health_and_status(tiny_cluster):
    services = set(grpcurl(tiny_cluster, "list").stdout.split())
    assert services >= {"grpc.health.v1.Health", "tandem.v1.AdminService", "tandem.v1.ChatService"}
    assert replies(tiny_cluster, "grpc.health.v1.Health/Check") == [{"status": "SERVING"}]
    [status] = replies(tiny_cluster, "tandem.v1.AdminService/GetStatus")
    assert [worker["pool"] for worker in status["workers"]] == ["prefill", "decode"]


def test_a_bad_field_is_a_status(tiny_cluster):
    request = QUESTION | {"temperature": -1}
    result = grpcurl(tiny_cluster, "tandem.v1.ChatService/CreateChatCompletion", request)
    assert "InvalidArgument" in result.stderr
    assert "temperature" in result.stderr
