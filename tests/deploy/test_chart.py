"""What the Helm chart renders, and what it refuses."""

import itertools

import pytest
import yaml
from programs import CHART, attempt, call, pod_template, render, selects, values_flags

from support.process import run


@pytest.mark.parametrize("preset", ["", "cpu", "deepseek"])
def test_lint(preset):
    call("helm", "lint", "--strict", CHART, *values_flags(preset), input="")


def test_deployments_name_the_binarys_version():
    version = run("--version").stdout.split()[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    assert f"tag: {version}-cuda" in (CHART / "values-deepseek.yaml").read_text()
    assert f"image: tandem:{version}\n" in (CHART / "../../compose/compose.yaml").read_text()


def test_deepseeks_layout():
    release = render("deepseek")
    for pool, nodes, ranks in [("prefill", 4, 32), ("decode", 18, 144)]:
        group = release["LeaderWorkerSet", pool]
        (container,) = pod_template(group)["spec"]["containers"]
        assert group["spec"]["leaderWorkerTemplate"]["size"] == nodes
        assert {f"--ranks={ranks}", "--redundant-experts=32", "--device=cuda"} <= {
            *container["args"]
        }
        assert container["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/ib": 1}
        assert pod_template(group)["spec"]["enableServiceLinks"] is False
        assert container["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
        # An upgrade must not undo what KEDA has set.
        assert "replicas" not in group["spec"]
        target = release["ScaledObject", pool]["spec"]["scaleTargetRef"]
        assert target == {key: group[key] for key in ("apiVersion", "kind")} | {
            "name": group["metadata"]["name"]
        }


def test_deepseeks_decode_has_their_batch_and_is_free_to_overlap():
    (container,) = pod_template(render("deepseek")["LeaderWorkerSet", "decode"])["spec"][
        "containers"
    ]
    assert "--max-batch=128" in container["args"]
    assert not [flag for flag in container["args"] if flag.startswith("--overlap")]


def test_monitors_find_each_router_and_rank_once():
    release = render("deepseek", decode={"ranksPerNode": 4})
    monitor = release["ServiceMonitor", "router"]["spec"]
    (service,) = [
        each["spec"]
        for (kind, _), each in release.items()
        if kind == "Service" and selects(monitor["selector"]["matchLabels"], each)
    ]
    assert selects(service["selector"], pod_template(release["Deployment", "router"]))
    assert monitor["endpoints"][0]["port"] in [port["name"] for port in service["ports"]]

    monitor = release["PodMonitor", "ranks"]["spec"]
    wanted = {endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]}
    workloads = {("Deployment", "router"): 0}
    workloads |= {("LeaderWorkerSet", "prefill"): 8, ("LeaderWorkerSet", "decode"): 4}
    for key, ranks in workloads.items():
        template = pod_template(release[key])
        assert selects(monitor["selector"]["matchLabels"], template)
        ports = template["spec"]["containers"][0]["ports"]
        scraped = [port["containerPort"] for port in ports if port["name"] in wanted]
        assert scraped == list(range(9101, 9101 + ranks))


def test_a_pool_overrides_what_both_share_and_flags_keep_their_text():
    name = "a \"b\" 'c': #d\n- e {{ f }} ü"
    shared = {"overlap": True, "rebalance-steps": 20_000_000, "device-share": 0.5, "mtp": 1}
    release = render(
        router={"flags": {"served-name": name}},
        workers={"flags": shared, "units": 3, "gpu": "nvidia.com/gpu"},
        decode={"flags": {"overlap": False, "mtp": 0}, "units": 0, "gpu": ""},
    )

    def flags(*key):
        words = pod_template(release[key])["spec"]["containers"][0]["args"]
        return dict(word.removeprefix("--").split("=", 1) for word in words)

    assert flags("Deployment", "router")["served-name"] == name
    both = {"rebalance-steps": "20000000", "device-share": "0.5"}
    for pool, units, own in [
        ("prefill", 3, {"overlap": "on", "mtp": "1", "device": "cuda"}),
        ("decode", 0, {"overlap": "off", "mtp": "0", "device": "cpu"}),
    ]:
        assert (both | own).items() <= flags("LeaderWorkerSet", pool).items()
        assert release["LeaderWorkerSet", pool]["spec"]["replicas"] == units


def test_an_existing_secret_takes_the_place_of_the_charts():
    release = render(secrets={"existing": "mine"})
    assert "Secret" not in [kind for kind, _ in release]
    env = pod_template(release["Deployment", "router"])["spec"]["containers"][0]["env"]
    assert {each["name"]: each["valueFrom"]["secretKeyRef"] for each in env} == {
        "TANDEM_CLUSTER_TOKEN": {"name": "mine", "key": "cluster-token"},
        "TANDEM_API_KEY": {"name": "mine", "key": "api-key"},
    }


@pytest.mark.parametrize(
    ("secrets", "name", "key"),
    [
        ({}, "llm-access", "metrics-token"),
        ({"existing": "mine"}, "mine", "cluster-token"),
        ({"existing": "mine", "scrapeWith": "metrics-token"}, "mine", "metrics-token"),
    ],
)
def test_prometheus_sends_a_secret_that_the_routers_have(secrets, name, key):
    release = render("deepseek", secrets=secrets)
    (endpoint,) = release["ServiceMonitor", "router"]["spec"]["endpoints"]
    assert endpoint["authorization"]["credentials"] == {"name": name, "key": key}
    env = pod_template(release["Deployment", "router"])["spec"]["containers"][0]["env"]
    assert {"name": name, "key": key} in [each["valueFrom"]["secretKeyRef"] for each in env]


@pytest.mark.parametrize("preset", ["", "deepseek"])
def test_when_all_pods_are_deleted_at_once_the_workers_outlast_the_routers(preset):
    def times(template):
        """The seconds until the pod gets SIGTERM, and until it is killed."""
        (container,) = template["spec"]["containers"]
        notice = container["lifecycle"]["preStop"]["sleep"]["seconds"]
        return notice, template["spec"]["terminationGracePeriodSeconds"]

    release = render(preset)
    stops_accepting, router_killed = times(pod_template(release["Deployment", "router"]))
    for pool, index in itertools.product(["prefill", "decode"], [0, 1]):
        drains, killed = times(pod_template(release["LeaderWorkerSet", pool], index))
        assert stops_accepting < drains and router_killed < killed
        assert router_killed - stops_accepting == killed - drains


def test_every_pod_gets_the_revision():
    release = render(revision="0123abc")
    for key in [
        ("Deployment", "router"),
        ("LeaderWorkerSet", "prefill"),
        ("LeaderWorkerSet", "decode"),
    ]:
        assert "--revision=0123abc" in pod_template(release[key])["spec"]["containers"][0]["args"]


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("llm", "decode: {replicas: 2}", "replicas"),
        ("llm", "prefill: {nodes: 0}", "nodes"),
        ("llm", "workers: {gpu: 8}", "gpu"),
        ("llm", "decode: {nodes: 65}", "decode: a unit has at most 512 ranks, not 520"),
        ("llm", "decode: {minUnits: 11}", "decode: minUnits is above maxUnits"),
        ("llm", "workers: {flags: {rank: 1}}", "the chart sets --rank itself"),
        ("llm", "workers: {flags: {--mtp: 1}}", "--mtp"),
        ("llm", "router: {flags: {api-key: x}}", "the chart sets --api-key itself"),
        ("llm", "router: {flags: {tls-cert: x}}", "--tls-cert would break the probes"),
        ("llm", "monitoring: {enabled: false}", "autoscaling needs monitoring"),
        ("llm", "autoscaling: {prometheus: ''}", "needs autoscaling.prometheus"),
        ("l" * 37, "", "at most 36 characters"),
    ],
)
def test_bad_values_are_refused_by_name(name, values, cause):
    result = attempt("helm", "template", name, CHART, *values_flags("deepseek"), input=values)
    assert result.returncode != 0
    assert cause in result.stderr
