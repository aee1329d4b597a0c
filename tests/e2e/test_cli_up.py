"""tandem up: starting, restarting and stopping its children."""

import json
import os
import re
import resource
import signal
import time
import urllib.request
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import grpc
import pytest

from support.answers import Call, ask, frozen, random_request
from support.checkpoints import write_tiny_llama
from support.cluster import FREE_PORTS
from support.process import BINARY, SHORT_TIMEOUT, TIMEOUT, run, timeouts, wait_for


def process_field(pid, name):
    """A field of /proc/PID/status, or "" once the process is gone."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return ""
    return re.findall(rf"^{name}:\s*(\S+)", status, re.MULTILINE)[0]


def alive(pid):
    return process_field(pid, "State") not in ("", "Z", "X")


def children(up):
    pids = [int(folder.name) for folder in Path("/proc").glob("[0-9]*")]
    return {pid for pid in pids if process_field(pid, "PPid") == str(up.pid)}


def status(up):
    result = run("status", "--json", "--server", up.ready["grpc"])
    return json.loads(result.stdout) if result.returncode == 0 else {"workers": []}


def worker_pids(up):
    return {worker["pid"] for worker in status(up)["workers"]}


def chat(up):
    result = run("chat", "Hi", "--server", up.ready["grpc"], "--max-tokens", 16, "--seed", 1)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def up(start, tiny_llama):
    process = start("up", "--model", tiny_llama, *FREE_PORTS)
    assert set(process.ready) == {"grpc", "http", "join"}
    return process


def test_ask_prints_the_real_models_answer_and_nothing_else(smollm):
    question = "What is the capital of France?"
    result = run("up", "--model", smollm, "--ask", question, "--max-tokens", 7)
    assert (result.returncode, result.stdout) == (0, "The capital of France is Paris.\n")


def test_ask_is_greedy_unless_it_is_given_a_temperature(tiny_llama):
    def answer(*flags):
        result = run("up", "--model", tiny_llama, "--ask", "Hi", "--max-tokens", 24, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert answer() == answer("--temperature", 0) != answer("--temperature", 2, "--seed", 1)


def test_a_tilde_in_the_config_file_is_the_home_folder(start, tiny_llama, tmp_path, monkeypatch):
    home, elsewhere = tmp_path / "home", tmp_path / "elsewhere"
    home.mkdir()
    elsewhere.mkdir()
    (home / "model").symlink_to(tiny_llama)
    (home / "tandem.toml").write_text('model = "~/model"\ndisk-cache = "~/kv"\n')
    monkeypatch.chdir(elsewhere)
    assert start("up", "--config=~/tandem.toml", *FREE_PORTS, env={"HOME": str(home)}).ready
    assert (home / "kv").is_dir()
    assert list(elsewhere.iterdir()) == []


def test_every_child_may_open_as_many_files_as_the_hard_limit_allows(start, tiny_llama):
    limited = ["--nofile=256:4096", BINARY, "up", "--model", tiny_llama, *FREE_PORTS]
    up = start(*limited, program=Path("/usr/bin/prlimit"))
    assert up.ready
    limits = [resource.prlimit(pid, resource.RLIMIT_NOFILE) for pid in children(up)]
    assert limits == [(4096, 4096)] * 3


def test_ready_means_that_every_worker_has_joined(start, tiny_llama, tmp_path):
    config = tmp_path / "tandem.toml"
    lines = [f"model = '{tiny_llama}'", "prefill = 2", "decode = 1", "kv_memory = '1MiB'"]
    config.write_text("\r\n".join(lines), encoding="utf-8-sig")
    env = {"TANDEM_CONFIG": str(config), "TANDEM_DECODE": "3", "TANDEM_SERVED_NAME": "a b"}
    up = start("up", *FREE_PORTS, env=env)
    pools = status(up)
    assert pools["model"] == "a b"
    assert [worker["pool"] for worker in pools["workers"]] == ["prefill"] * 2 + ["decode"] * 3
    # A page is 64 tokens x 2 layers x (K and V) x 32 values x 2 bytes = 16 KiB.
    assert {worker["kv_pages_total"] for worker in pools["workers"]} == {64}
    assert worker_pids(up) < children(up)
    assert re.fullmatch(r"ready grpc=\S+:\d+ http=\S+:\d+ join=\S+:\d+\n", up.stdout)
    wait_for(lambda: f"chat --server {up.ready['grpc']}" in up.stderr, "the hints")


@pytest.mark.parametrize("victim", ["router", "workers"])
def test_what_dies_is_restarted(up, victim):
    before = chat(up)
    workers = worker_pids(up)
    killed = workers if victim == "workers" else children(up) - workers
    for pid in killed:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not killed & children(up), "the deaths to be noticed")
    wait_for(lambda: len(worker_pids(up) - killed) == 2, "both workers to be back")
    assert chat(up) == before
    assert up.stdout.count("\n") == 1
    assert up.stderr.count("ended by signal 9") == len(killed)


@pytest.mark.parametrize("victim", ["router", "workers"])
def test_what_is_frozen_is_restarted(start, tiny_llama, victim):
    env = timeouts(worker_heartbeat=SHORT_TIMEOUT, rank_heartbeat=SHORT_TIMEOUT)
    up = start("up", "--model", tiny_llama, *FREE_PORTS, env=env)
    before = chat(up)
    workers = worker_pids(up)
    victims = workers if victim == "workers" else children(up) - workers
    with frozen(*victims):
        wait_for(lambda: not victims & children(up), "the frozen ones to be killed")
    wait_for(lambda: len(worker_pids(up) - victims) == 2, "both workers to be back")
    assert chat(up) == before
    assert "which has not run for 4s" in up.stderr


def test_a_pause_of_the_whole_machine_restarts_nothing(start, tiny_llama):
    env = timeouts(worker_heartbeat=SHORT_TIMEOUT, rank_heartbeat=SHORT_TIMEOUT)
    up = start("up", "--model", tiny_llama, *FREE_PORTS, env=env)
    before, started = chat(up), children(up)
    # `up` wakes first, and so finds that no child has run for longer than the limit.
    with frozen(*started):
        with frozen(up):
            time.sleep(2 * SHORT_TIMEOUT + 1)
        time.sleep(0.2)
    assert chat(up) == before
    assert children(up) == started


def health(up):
    """The status of GET /health and its message, and whether gRPC's health service agrees."""
    connection = HTTPConnection(up.ready["http"], timeout=TIMEOUT)
    with closing(connection), grpc.insecure_channel(up.ready["grpc"]) as channel:
        connection.request("GET", "/health")
        reply = connection.getresponse()
        # An empty request asks about the whole server. The reply's field 1 is 1 for SERVING.
        serving = channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"
        return reply.status, json.load(reply).get("error", {}).get("message"), serving


def test_health_fails_while_a_worker_cannot_come_back(start, tmp_path):
    config = write_tiny_llama(tmp_path) / "config.json"
    up = start("up", "--model", tmp_path, *FREE_PORTS)
    before, original = chat(up), config.read_text()
    assert health(up) == (200, None, True)
    config.write_text(json.dumps(json.loads(original) | {"rms_norm_eps": 0.01}))
    [victim] = [worker["pid"] for worker in status(up)["workers"] if worker["pool"] == "decode"]
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: re.search("restarting a decode worker .*config", up.stderr), "a refusal")
    assert health(up) == (503, "the decode pool has no worker", False)
    config.write_text(original)
    wait_for(lambda: health(up) == (200, None, True), "the worker to be back")
    assert chat(up) == before


def test_health_does_not_depend_on_a_pool_that_up_does_not_run(start, tiny_llama):
    assert health(start("up", "--model", tiny_llama, "--decode", 0, *FREE_PORTS))[0] == 200


def test_a_failing_restart_is_tried_again_until_it_works(start, tmp_path):
    weights = write_tiny_llama(tmp_path) / "model.safetensors"
    up = start("up", "--model", tmp_path, *FREE_PORTS)
    victim = min(worker_pids(up))
    away = weights.rename(tmp_path / "away")
    os.kill(victim, signal.SIGKILL)
    wait_for(lambda: re.search("restarting .*safetensors", up.stderr), "a failed restart")
    away.rename(weights)
    wait_for(lambda: len(worker_pids(up) - {victim}) == 2, "the worker to be back")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_ends_every_process(up, number):
    started = children(up)
    assert len(started) == 3
    assert up.stop(number) == 0
    assert not any(map(alive, started))


def test_a_killed_supervisor_leaves_no_orphans(up):
    started = children(up)
    assert len(started) == 3
    up.kill()
    wait_for(lambda: not any(map(alive, started)), "the children to end")


def test_sigterm_to_up_and_to_its_children_at_once_loses_no_request(up):
    request = random_request(1, prompt_tokens=20, max_tokens=300)
    expected, workers = ask(up.ready["http"], request), worker_pids(up)
    [router] = children(up) - workers
    with frozen(*workers):
        call = Call(up.ready["http"], request)
        assert call.reply().status == 200
        os.kill(router, signal.SIGTERM)
        wait_for(lambda: "draining 1 open request" in up.stderr, "the drain")
        for pid in (up.pid, *workers):
            os.kill(pid, signal.SIGTERM)
        time.sleep(0.2)
    assert call.finish() == expected
    assert up.wait() == 0


def test_a_second_sigterm_stops_a_drain(start, tiny_llama):
    router = start("router", "--model", tiny_llama, *FREE_PORTS)
    waiting = Call(router.ready["http"], random_request(1))
    assert waiting.reply().status == 200
    router.send_signal(signal.SIGTERM)
    wait_for(lambda: "draining 1 open request" in router.stderr, "the drain")
    assert router.stop() == 0
    assert b"shutting down" in waiting.reply().read()


def test_sigterm_lets_an_open_request_finish(start, tiny_llama):
    up = start("up", "--model", tiny_llama, "--decode", 0, *FREE_PORTS)
    # The request stays open for as long as the decode pool is empty.
    client = start("chat", "Hi", "--server", up.ready["grpc"], "--max-tokens", 4)

    def waiting():
        with urllib.request.urlopen(f"http://{up.ready['http']}/metrics") as reply:
            return b"\ntandem_requests_waiting 1" in reply.read()

    wait_for(waiting, "the request to arrive")
    up.send_signal(signal.SIGTERM)
    wait_for(lambda: "draining 1 open request" in up.stderr, "the drain")
    start("decode", "--model", tiny_llama, "--router", up.ready["join"])
    assert (client.wait(), up.wait()) == (0, 0)
