"""The other programs that a deployment is made of."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
import yaml

from support.process import BUILD, ROOT, TIMEOUT, environment

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/tandem"
# scripts/test puts the programs in these folders.
FOLDERS = [str(BUILD / "programs/bin"), str(BUILD / "prometheus/usr/bin")]

Resource = dict[str, Any]


def find(name: str) -> Path:
    """Skips the test if the program is missing."""
    path = shutil.which(name, path=os.pathsep.join([*FOLDERS, os.environ["PATH"]]))
    return Path(path or pytest.skip(f"{name} is not installed"))


def attempt(
    name: str | Path, *arguments: object, env: dict[str, str] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [name if isinstance(name, Path) else find(name), *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        env=environment(env),
        **options,
    )


def call(name: str | Path, *arguments: object, **options: Any) -> str:
    """Returns the stdout of a command that must succeed."""
    result = attempt(name, *arguments, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def values_flags(preset: str) -> list[object]:
    """Helm's flags for values-PRESET.yaml, if any, and for more values on stdin."""
    return [*(["-f", CHART / f"values-{preset}.yaml"] if preset else []), "-f", "-"]


def render(preset: str = "", **values: object) -> dict[tuple[str, str], Resource]:
    """The release "llm" in the namespace "serving", by kind and by name without "llm-"."""
    command = ["template", "llm", CHART, "--namespace", "serving", *values_flags(preset)]
    resources = yaml.safe_load_all(call("helm", *command, input=yaml.safe_dump(values)))
    return {
        (each["kind"], each["metadata"]["name"].removeprefix("llm-")): each
        for each in resources
        if each
    }


def pod_template(workload: Resource, index: int = 0) -> Resource:
    """The template of a Deployment's pods, or of pod `index` in a LeaderWorkerSet's group."""
    spec, role = workload["spec"], "worker" if index else "leader"
    return spec.get("template") or spec["leaderWorkerTemplate"][f"{role}Template"]


def selects(selector: dict[str, str], resource: Resource) -> bool:
    return selector.items() <= resource["metadata"]["labels"].items()
