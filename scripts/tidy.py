"""Runs clang-tidy on one unity file for each CMake target, and remembers which ones passed.

Most of clang-tidy's time goes into parsing library headers, which a unity file does only once.
"""

import argparse
import hashlib
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cmake_targets import SourceGroup, read_source_groups

# Older versions run every check on the library headers too, which takes several times as long.
CLANG_TIDY = "clang-tidy-22"
CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"


def fingerprint(group: SourceGroup, unity: Path) -> str:
    """A hash of the checks, the flags and every file that the group reads."""
    rule = subprocess.run(
        [group.compiler, *group.flags, "-M", "-MT", "", unity], capture_output=True, text=True
    ).stdout
    digest = hashlib.sha256(repr((CLANG_TIDY, group)).encode())
    for path in [str(CONFIG), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update(Path(path).read_bytes())
    return digest.hexdigest()


def passes(group: SourceGroup, folder: Path) -> bool:
    flags_id = hashlib.sha256(repr(group.flags).encode()).hexdigest()[:8]
    unity = folder / f"{group.target}-{flags_id}.cc"
    unity.write_text("".join(f'#include "{source}"\n' for source in group.sources))
    passed = folder / f"{fingerprint(group, unity)}.passed"
    if passed.exists():
        return True
    start = time.monotonic()
    # -w turns compiler warnings off, since the build with GCC checks those.
    result = subprocess.run(
        [CLANG_TIDY, "--quiet", f"--config-file={CONFIG}", str(unity), "--", *group.flags, "-w"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if result.returncode == 0:
        passed.touch()
        print(f"  {group.target}: clean ({time.monotonic() - start:.0f} s)", flush=True)
    else:
        print(f"{result.stdout}  {group.target}: FAILED", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("targets", nargs="*", help="CMake targets (default: all)")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    groups = read_source_groups(build)
    known = sorted({group.target for group in groups})
    for target in arguments.targets:
        if target not in known:
            parser.error(f"no target {target}; there are: {' '.join(known)}")
    groups = [group for group in groups if group.target in (arguments.targets or known)]
    # Start with the largest, so that the cores finish together.
    groups.sort(key=lambda group: -len(group.sources))
    folder = build / "tidy"
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda group: passes(group, folder), groups))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
