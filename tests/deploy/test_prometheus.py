"""A real Prometheus scrapes a loaded cluster with two routers, under the chart's labels."""

import json
import math
import re
import urllib.parse
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import pytest
import yaml
from containers import answers
from pods import secret
from programs import CHART, attempt, find, pod_template, render

from support.cluster import FREE_PORTS
from support.front_end import TINY_V3
from support.network import Network
from support.process import TIMEOUT, Process, run, wait_for
from support.units import held_port

DASHBOARD = json.loads((CHART / "monitoring/dashboard.json").read_text())
PROMETHEUS = "127.0.0.1:9090"


@dataclass
class Scraped:
    release: dict
    routers: list[str]
    ranks: list[str]


def get(url, token=""):
    request = urllib.request.Request(f"http://{url}", headers={"Authorization": f"Bearer {token}"})
    with urllib.request.urlopen(request, timeout=TIMEOUT) as reply:
        return reply.read().decode()


def query(expression):
    """The values, without NaN, which a panel shows as nothing."""
    reply = get(f"{PROMETHEUS}/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
    values = [float(each["value"][1]) for each in json.loads(reply)["data"]["result"]]
    return [value for value in values if math.isfinite(value)]


def job(release, name, endpoint, targets):
    """As the Prometheus Operator would write it, but for the discovery."""
    relabelings = [
        {key.replace("targetLabel", "target_label"): value for key, value in each.items()}
        for each in endpoint["relabelings"]
    ]
    config = {
        "job_name": name,
        "static_configs": [{"targets": targets}],
        "relabel_configs": relabelings,
    }
    if authorization := endpoint.get("authorization"):
        entry = authorization["credentials"]
        token = secret(release, entry["name"], entry["key"])
        config["authorization"] = authorization | {"credentials": token}
    return config


@pytest.fixture(scope="module")
def scraped(tmp_path_factory):
    release, prometheus = render("deepseek"), find("prometheus")
    folder = tmp_path_factory.mktemp("prometheus")
    with ExitStack() as stack:
        stack.enter_context(stack.enter_context(Network(1)).on(0))

        (container,) = pod_template(release["Deployment", "router"])["spec"]["containers"]
        entries = {each["name"]: each["valueFrom"]["secretKeyRef"] for each in container["env"]}
        env = {name: secret(release, each["name"], each["key"]) for name, each in entries.items()}

        def start(*arguments):
            return stack.enter_context(Process(*arguments, "--model", TINY_V3, env=env))

        targets = ["--ttft-target", 600_000, "--tpot-target", 600_000, "--price-output", 2]
        routers = [start("router", *FREE_PORTS, *targets) for _ in range(2)]
        flags = ["--router", ",".join(router.ready["join"] for router in routers)]
        flags += ["--threads=1", "--mtp=1", "--device-hour-price=2"]
        unit = ["--ranks", 2, "--leader", stack.enter_context(held_port())]
        ranks = [start("prefill", *flags, *unit, "--rank", rank) for rank in range(2)]
        ranks.append(start("decode", *flags))
        scraped = Scraped(
            release,
            [router.ready["http"] for router in routers],
            [rank.ready["metrics"] for rank in ranks],
        )

        of_routers = release["ServiceMonitor", "router"]["spec"]["endpoints"][0]
        of_ranks = release["PodMonitor", "ranks"]["spec"]["podMetricsEndpoints"][0]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [
                job(release, "a", of_routers, scraped.routers),
                job(release, "b", of_ranks, scraped.ranks),
            ],
        }
        rules = release["PrometheusRule", "alerts"]["spec"]
        (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        options = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
        options.append(f"--web.listen-address={PROMETHEUS}")
        stack.enter_context(Process(*options, program=prometheus))
        wait_for(lambda: answers(f"http://{PROMETHEUS}/-/ready"), "Prometheus")
        # A rate sees only what comes after the first scrape.
        wait_for(lambda: query("count(max_over_time(up[1h]) == 1)") == [5], "the first scrapes")

        for router in scraped.routers:
            load = ["--input-tokens", 150, "--output-tokens", 20, "--requests", 4]
            assert run("bench", "--url", f"http://{router}", *load, env=env).returncode == 0
        done = 'sum(tandem_requests_total{outcome="completed"})'
        wait_for(lambda: sum(query(done)) >= 8, "the load to be scraped")
        yield scraped


def test_promtool_remarks_only_on_the_colons_of_vllms_names(scraped):
    names = ["kv_cache_usage_perc", "num_requests_running", "num_requests_waiting"]
    page = get(
        f"{scraped.routers[0]}/metrics", secret(scraped.release, "llm-access", "metrics-token")
    )
    result = attempt("promtool", "check", "metrics", input=page)
    assert sorted(result.stderr.splitlines()) == [
        f"vllm:{name} metric names should not contain ':'" for name in names
    ]
    for rank in scraped.ranks:
        result = attempt("promtool", "check", "metrics", input=get(f"{rank}/metrics"))
        assert (result.returncode, result.stderr) == (0, "")


def test_every_query_of_the_dashboard_has_data(scraped):
    variable = DASHBOARD["templating"]["list"][1]["query"]
    metric, label = variable.removeprefix("label_values(").removesuffix(")").split(", ")
    reply = get(f"{PROMETHEUS}/api/v1/label/{label}/values?match[]={metric}")
    (release,) = json.loads(reply)["data"]
    expressions = [
        target["expr"].replace("$release", release).replace("$__rate_interval", "1h")
        for panel in DASHBOARD["panels"]
        for target in panel.get("targets", [])
    ]
    assert len(expressions) > 30
    for expression in expressions:
        wait_for(partial(query, expression), expression)


def test_every_series_that_an_alert_reads_is_there(scraped):
    rules = scraped.release["PrometheusRule", "alerts"]["spec"]["groups"][0]["rules"]
    for rule in rules:
        selectors = re.findall(r"\w+\{.*?\}", rule["expr"])
        assert selectors
        for selector in selectors:
            wait_for(partial(query, selector), selector)


@pytest.mark.parametrize("pool", ["prefill", "decode"])
def test_keda_gets_one_whole_number(scraped, pool):
    (trigger,) = scraped.release["ScaledObject", pool]["spec"]["triggers"]
    (units,) = wait_for(lambda: query(trigger["metadata"]["query"]), "KEDA's query")
    assert units >= 1
    assert units.is_integer()
