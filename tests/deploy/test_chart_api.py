"""The chart on a real kube-apiserver."""

import pytest
from api_server import api_server
from programs import CHART, pod_template, render, values_flags

from support.process import wait_for

# Their definitions belong to other projects, so these stand-ins take any fields.
ADD_ONS = [
    ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet"),
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PodMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        for group, version, kind in ADD_ONS:
            plural = f"{kind.lower()}s"
            schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            served = {"name": version, "served": True, "storage": True}
            definition = {
                "metadata": {
                    "name": f"{plural}.{group}",
                    "annotations": {"api-approved.kubernetes.io": "unapproved"},
                },
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": kind, "plural": plural},
                    "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
                },
            }
            server.send("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)

        def discovered(group, version, kind):
            status, reply, _ = server.send(f"/apis/{group}/{version}")
            return status == 200 and kind in [each["kind"] for each in reply["resources"]]

        wait_for(lambda: all(discovered(*each) for each in ADD_ONS), "the add-ons' kinds")
        yield server


def add_namespace(api, name, pod_security):
    labels = {"pod-security.kubernetes.io/enforce": pod_security}
    api.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    api.create(f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})


@pytest.mark.parametrize(("preset", "level"), [("cpu", "restricted"), ("deepseek", "privileged")])
def test_it_takes_the_resources_and_their_pods(api, preset, level):
    add_namespace(api, preset, level)
    checked = set()
    for (kind, name), resource in render(preset).items():
        resource["metadata"]["namespace"] = preset
        if kind in ("Deployment", "LeaderWorkerSet"):
            for pod in (pod_template(resource, 0), pod_template(resource, 1)):
                named = pod | {"metadata": pod["metadata"] | {"name": name}}
                api.create(f"/api/v1/namespaces/{preset}/pods", named, dry=True)
        if kind not in [each[2] for each in ADD_ONS]:
            version = resource["apiVersion"]
            plural = f"{kind.lower()}s".replace("ys", "ies")
            root = "api" if version == "v1" else "apis"
            api.create(f"/{root}/{version}/namespaces/{preset}/{plural}", resource, dry=True)
            checked.add(kind)
    assert checked >= {"Deployment", "Service", "Secret", "NetworkPolicy", "PodDisruptionBudget"}


def test_an_upgrade_keeps_the_secrets(api):
    add_namespace(api, "upgraded", "privileged")
    release = ["llm", CHART, "--namespace", "upgraded", *values_flags("deepseek")]

    def state():
        secret = api.send("/api/v1/namespaces/upgraded/secrets/llm-access")[1]
        routers = api.send("/apis/apps/v1/namespaces/upgraded/deployments/llm-router")[1]
        return secret["data"], routers["spec"]["replicas"]

    api.helm("install", *release)
    secrets, _ = state()
    assert len({*secrets.values()}) == 3
    api.helm("upgrade", *release, values={"router": {"replicas": 5}})
    assert state() == (secrets, 5)
