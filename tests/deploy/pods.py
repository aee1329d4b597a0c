"""Stands in for the kubelet, cluster DNS and LeaderWorkerSet's controller, as their manuals say."""

import base64
import re
from dataclasses import dataclass, field

from containers import Containers, answers
from programs import Resource, pod_template, selects

from support.process import Process

Release = dict[tuple[str, str], Resource]


@dataclass
class Pod:
    template: Resource
    names: list[str]
    # What a controller adds to the environment.
    injected: dict[str, str] = field(default_factory=dict)

    @property
    def container(self) -> Resource:
        (container,) = self.template["spec"]["containers"]
        return container

    def start(self, release: Release, containers: Containers) -> Process:
        env = service_links(release) | self.injected
        for variable in self.container["env"]:
            source = variable.get("valueFrom", {})
            if key := source.get("secretKeyRef"):
                env[variable["name"]] = secret(release, key["name"], key["key"])
            elif source == {"fieldRef": {"fieldPath": "status.podIP"}}:
                env[variable["name"]] = containers.address(self.names[0])
            else:
                env[variable["name"]] = variable["value"]
        words = self.container["command"] + self.container["args"]
        command = [re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word) for word in words]
        return containers.start(self.names[0], command, env)

    def ports(self) -> dict[str, int]:
        return {port["name"]: port["containerPort"] for port in self.container["ports"]}

    def passes(self, probe: str, containers: Containers) -> bool:
        get = self.container[probe]["httpGet"]
        address = containers.address(self.names[0])
        return answers(f"http://{address}:{self.ports()[get['port']]}{get['path']}")


def secret(release: Release, name: str, key: str) -> str:
    return base64.b64decode(release["Secret", name.removeprefix("llm-")]["data"][key]).decode()


def service_links(release: Release) -> dict[str, str]:
    """What Services named "tandem" and "tandem-router" add to a pod that has service links on."""
    ip, links = "10.96.0.9", {}
    ports = release["Service", "router"]["spec"]["ports"]
    links["SERVICE_HOST"], links["SERVICE_PORT"] = ip, str(ports[0]["port"])
    links["PORT"] = f"tcp://{ip}:{ports[0]['port']}"
    for port in ports:
        links[f"SERVICE_PORT_{port['name'].upper()}"] = str(port["port"])
        links[f"PORT_{port['port']}_TCP"] = f"tcp://{ip}:{port['port']}"
    services = ["TANDEM", "TANDEM_ROUTER"]
    return {f"{service}_{name}": value for service in services for name, value in links.items()}


def router_pods(release: Release) -> list[Pod]:
    """The router's pods, with the DNS names that they have before they are ready."""
    deployment = release["Deployment", "router"]
    template = pod_template(deployment)
    services = [
        "{name}.{namespace}.svc".format_map(each["metadata"])
        for (kind, _), each in release.items()
        if kind == "Service"
        and each["spec"].get("clusterIP") == "None"
        and each["spec"].get("publishNotReadyAddresses")
        and selects(each["spec"]["selector"], template)
    ]
    return [
        Pod(template, [f"router-{index}", *services])
        for index in range(deployment["spec"]["replicas"])
    ]


def worker_pods(release: Release, pool: str) -> list[Pod]:
    """The pool's pods, unit by unit, with each unit's leader first."""
    group = release["LeaderWorkerSet", pool]
    name, namespace = group["metadata"]["name"], group["metadata"]["namespace"]
    pods = []
    for unit in range(group["spec"].get("replicas", 1)):
        leader = f"{name}-{unit}.{name}.{namespace}"
        for index in range(group["spec"]["leaderWorkerTemplate"]["size"]):
            names = [f"{name}-{unit}-{index}"] if index else [f"{name}-{unit}", leader]
            injected = {"LWS_LEADER_ADDRESS": leader, "LWS_WORKER_INDEX": str(index)}
            pods.append(Pod(pod_template(group, index), names, injected))
    return pods
