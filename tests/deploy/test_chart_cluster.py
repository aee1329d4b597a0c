"""The chart's command lines, variables and probes, with each pod as processes on its own host."""

import json
import signal
import urllib.request

from containers import Containers, answers, expect_answer
from pods import router_pods, secret, worker_pods
from programs import attempt, render

from support.answers import Call, endless_request, metric
from support.front_end import TINY_V3
from support.process import TIMEOUT, wait_for

SMALL = {"threads": 1, "kv-memory": "256MiB"}


def workers(router, key=""):
    request = urllib.request.Request(
        f"http://{router}:8000/status", headers={"Authorization": f"Bearer {key}"}
    )
    with urllib.request.urlopen(request, timeout=TIMEOUT) as reply:
        return sorted(json.load(reply)["workers"], key=lambda worker: worker["pool"])


def await_probe(containers, probe, pods, processes):
    def passed():
        assert all(process.running for process in processes)
        return all(pod.passes(probe, containers) for pod in pods)

    wait_for(passed, probe)


def test_the_cpu_values_serve_from_every_router(prefix, tmp_path):
    release = render("cpu", model=str(TINY_V3), workers={"flags": SMALL})
    routers = router_pods(release)
    units = worker_pods(release, "prefill") + worker_pods(release, "decode")
    key = secret(release, "llm-access", "api-key")
    with Containers(prefix, tmp_path, [pod.names for pod in routers + units]) as containers:
        processes = [pod.start(release, containers) for pod in routers]
        for probe in ("startupProbe", "livenessProbe"):
            await_probe(containers, probe, routers, processes)
        assert not any(pod.passes("readinessProbe", containers) for pod in routers)

        processes += [pod.start(release, containers) for pod in units]
        await_probe(containers, "readinessProbe", routers, processes)
        assert len(routers) == 2
        front_ends = [containers.address(pod.names[0]) for pod in routers]
        wait_for(lambda: all(len(workers(each, key)) == 4 for each in front_ends), "all to join")
        for router in front_ends:
            expect_answer(prefix, f"{router}:50051", {"TANDEM_API_KEY": key})
            refused = attempt(prefix / "bin/tandem", "chat", "--server", f"{router}:50051", "Hi")
            assert refused.returncode == 1
            assert "key" in refused.stderr


def test_deepseeks_values_with_fewer_ranks_serve_and_drain(prefix, tmp_path):
    release = render(
        "deepseek",
        model=str(TINY_V3),
        secrets={"requireApiKey": False},
        router={"replicas": 1},
        workers={"gpu": "", "ranksPerNode": 2, "flags": SMALL | {"redundant-experts": 4}},
        prefill={"nodes": 2},
        decode={"nodes": 2},
    )
    prefill, decode = worker_pods(release, "prefill"), worker_pods(release, "decode")
    pods = router_pods(release) + prefill + decode
    with Containers(prefix, tmp_path, [pod.names for pod in pods]) as containers:
        router = containers.address("router-0")
        # DNS gives the leader's old address, as it can after a unit has been recreated.
        containers.publish_names(stale=decode[0].names[-1])
        processes = [pod.start(release, containers) for pod in pods[:-1]]
        await_probe(containers, "startupProbe", pods[:-2], processes)
        # Half a unit is alive, but has not started.
        leader = containers.address(decode[0].names[0])
        wait_for(lambda: answers(f"http://{leader}:9101/metrics"), "the leader's metrics")
        assert not decode[0].passes("startupProbe", containers)

        processes.append(pods[-1].start(release, containers))
        wait_for(lambda: "cannot join the leader" in processes[-1].stderr, "the stale address")
        containers.publish_names()
        for probe in ("startupProbe", "livenessProbe"):
            await_probe(containers, probe, pods, processes)
        expect_answer(prefix, f"{router}:50051", {})
        assert [worker["metrics"] for worker in workers(router)] == [
            [
                f"{containers.address(pod.names[0])}:{port}"
                for pod in unit
                for port in pod.ports().values()
            ]
            for unit in (decode, prefill)
        ]

        # LeaderWorkerSet scales down by deleting a unit's first pod.
        stream = Call(f"{router}:8000", endless_request(1))
        stream.read_to(2)
        processes[-2].send_signal(signal.SIGTERM)
        wait_for(lambda: workers(router)[0]["state"] == "draining", "the unit to drain")
        stream.read_to(int(metric(f"{router}:8000", "generation_tokens_total")) + 5)
        stream.hang_up()
        assert [process.wait() for process in processes[-2:]] == [0, 0]
        assert metric(f"{router}:8000", "request_migrations_total") == 0
