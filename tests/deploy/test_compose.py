"""The Compose file, as Docker Compose reads it, with its services as processes."""

import json
import re
from pathlib import Path

import pytest
import yaml
from containers import Containers, expect_answer
from programs import DEPLOY, attempt, call

from support.front_end import TINY_V3
from support.process import wait_for

CONFIG = ["-f", DEPLOY / "compose/compose.yaml", "--env-file", "/dev/null", "config"]
SETTINGS = {
    "TANDEM_CLUSTER_TOKEN": "token",
    "TANDEM_API_KEY": "team: key",
    "TANDEM_METRICS_TOKEN": "scraper",
    "TANDEM_MODEL": str(TINY_V3),
    "TANDEM_THREADS": "1",
}


@pytest.fixture(scope="module")
def project():
    return json.loads(call("docker-compose", *CONFIG, "--format=json", env=SETTINGS))


@pytest.fixture(scope="module")
def services(project):
    return project["services"]


def scrape_flags(project, job):
    """curl's flags for the credential that Prometheus would read from its mounted secret."""
    if "authorization" not in job:
        return []
    (mount,) = project["services"]["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{mount['source']}"
    return ["--oauth2-bearer", SETTINGS[project["secrets"][mount["source"]]["environment"]]]


@pytest.mark.parametrize("name", ["TANDEM_CLUSTER_TOKEN", "TANDEM_API_KEY", "TANDEM_METRICS_TOKEN"])
def test_it_asks_for_each_secret(name):
    result = attempt("docker-compose", *CONFIG, env=SETTINGS | {name: ""})
    assert result.returncode != 0
    assert name in result.stderr


def test_its_files_exist_and_its_ports_are_on_loopback(services):
    build = services["router"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    mounts = [each for service in services.values() for each in service["volumes"]]
    files = [Path(each["source"]) for each in mounts if each["type"] == "bind"]
    assert [file.is_file() for file in files] == [True] * 5
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}


def test_its_services_serve_where_prometheus_looks(project, services, prefix, tmp_path):
    names = ["router", "prefill", "decode"]
    with Containers(prefix, tmp_path, [[name] for name in names]) as containers:
        for name in names:
            env = {key: text for key, text in services[name]["environment"].items() if text}
            containers.start(name, ["tandem", *services[name]["command"]], env)

        def healthy(name):
            check = services[name]["healthcheck"]["test"][1:]
            return containers.start(name, check, {}).wait() == 0

        wait_for(lambda: all(map(healthy, names)), "the health checks")
        expect_answer(prefix, f"{containers.address('router')}:50051", {"TANDEM_API_KEY": "key"})

        jobs = yaml.safe_load((DEPLOY / "compose/prometheus.yaml").read_text())["scrape_configs"]
        scraped = {
            name: call(
                "curl",
                "--fail",
                *scrape_flags(project, job),
                f"{containers.address(name)}:{found['port']}/metrics",
            )
            for job in jobs
            for found in job["dns_sd_configs"]
            for name in found["names"]
        }
    assert [name for name in names if re.search("^tandem_", scraped[name], re.MULTILINE)] == names
    assert "tandem_cost_dollars_total" in scraped["router"]
