"""Running `tandem bench`."""

import json
from typing import Any

from support.process import run

# Flags for short requests. If a test repeats one of them, its own value wins.
SMALL = ("--input-tokens", 40, "--output-tokens", 4)


def report(*flags: object) -> dict[str, Any]:
    result = run("bench", "--json", *flags)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def one_run(*flags: object) -> dict[str, Any]:
    (only,) = report(*flags)["runs"]
    return only


def column(result: dict[str, Any], key: str) -> list[Any]:
    """A value for each request of a run, in the order of sending."""
    return [request[key] for request in result["requests"]]
