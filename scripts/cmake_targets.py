"""Reads which of the project's C++ files each CMake target compiles, and with what flags."""

import json
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SourceGroup:
    """The sources of one target that are compiled with the same command."""

    target: str
    compiler: str
    flags: tuple[str, ...]
    sources: tuple[Path, ...]


def _own_sources(file: Path, build: Path) -> list[Path]:
    """The project's C++ files that are compiled as `file`, which may be a unity file of CMake's."""
    if file.is_relative_to(build) and file.parent.name == "Unity":
        members = re.findall(r'^#include "(.*)"$', file.read_text(), re.MULTILINE)
        return [source for member in members for source in _own_sources(Path(member), build)]
    return [file] if file.suffix == ".cc" and not file.is_relative_to(build) else []


def read_source_groups(build: Path) -> list[SourceGroup]:
    """`build` is a configured build folder. Generated and third-party sources are left out."""
    build = build.resolve()
    groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        sources = _own_sources(Path(entry["file"]).resolve(), build)
        if not sources:
            continue
        words = shlex.split(entry["command"])
        output = words.index("-o")
        target = re.findall(r"CMakeFiles/([^/]+)\.dir/", words[output + 1])[0]
        groups[target, *words[:output]] += sources
    return [
        SourceGroup(key[0], key[1], key[2:], tuple(sorted(paths))) for key, paths in groups.items()
    ]
