"""Turns the filters of scripts/test into what to build and run. It needs nothing to be built.

Each line of the output is one of:

    target NAME      a Ninja target to build
    ctest REGEX      CTest tests to run
    gtest PATTERN    GoogleTest tests to run within them
    pytest ARGUMENT  a file or a test for pytest
    lint
"""

import argparse
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from cmake_targets import read_source_groups

ROOT = Path(__file__).resolve().parent.parent
TESTS = ROOT / "tests"
# The lint reads the generated headers.
LINT = ["lint", "target tandem_proto_sources"]
GTEST = re.compile(r"^(TEST(?:_[FP])?)\(\s*(\w+),\s*(\w+)\)", re.M)


@dataclass(frozen=True)
class Test:
    file: Path
    # "Suite.Name" in C++, and the function's name in Python.
    name: str
    # The lines of output that build and run it.
    lines: tuple[str, ...]


def cpp_tests(build: Path) -> list[Test]:
    tests = []
    for group in read_source_groups(build):
        if not group.target.endswith("_test"):
            continue
        program = (f"target {group.target}", f"ctest {group.target.removesuffix('_test')}")
        for file in group.sources:
            for macro, suite, case in GTEST.findall(file.read_text()):
                name = f"{suite}.{case}"
                pattern = f"{name}/*:*/{name}/*" if macro == "TEST_P" else name
                tests.append(Test(file, name, (*program, f"gtest {pattern}")))
    return tests


def script_tests(build: Path) -> list[Test]:
    """The CTest tests that are not GoogleTest programs. Each needs its whole folder built."""
    programs = {group.target for group in read_source_groups(build)}
    tests = []
    for file in sorted(TESTS.glob("*/CMakeLists.txt")):
        folder = file.parent.relative_to(ROOT)
        text = (build / folder / "CTestTestfile.cmake").read_text()
        for name in re.findall(r"^add_test\(\W*(\w+)", text, re.M):
            if f"{name}_test" not in programs:
                tests.append(Test(file, name, (f"target {folder}/all", f"ctest {name}")))
    return tests


def text_with_imports(file: Path, seen: set[Path]) -> str:
    """The text of a Python file, and of the test modules that it imports, directly or not."""
    if file in seen or not file.is_file():
        return ""
    seen.add(file)
    text = file.read_text()
    modules = re.findall(r"^(?:from|import) ([\w.]+)", text, re.M)
    modules += [f"support.{name}" for name in re.findall(r"^from support import (\w+)", text, re.M)]
    return text + "".join(
        text_with_imports(folder / f"{module.replace('.', '/')}.py", seen)
        for module in modules
        for folder in (file.parent, TESTS / "e2e")
    )


def python_tests(build: Path) -> list[Test]:
    """A file needs the targets that its code names in a path, as in "bench/router_load"."""
    targets = {group.target for group in read_source_groups(build)}
    tests = []
    for file in sorted(TESTS.rglob("test_*.py")):
        code = "".join(
            text_with_imports(each, set()) for each in (file, file.parent / "conftest.py")
        )
        needs = [
            f"target {name}"
            for name in sorted(targets & {*re.findall(r'["/](\w+)(?=["/ ])', code)})
        ]
        for name in re.findall(r"^def (test_\w+)", file.read_text(), re.M):
            tests.append(Test(file, name, (*needs, f"pytest {file.relative_to(ROOT)}::{name}")))
    return tests


def select(word: str, tests: list[Test]) -> list[str]:
    """The lines of output for one filter. There are none if it matches no test."""
    if word == "lint":
        return LINT
    location, _, node = word.partition("::")
    paths = [(folder / location).resolve() for folder in (Path.cwd(), ROOT, TESTS)]
    for path in paths:
        inside = [test for test in tests if test.file.is_relative_to(path)]
        if inside and node:
            # pytest checks the parameters, as in test_name[tcp].
            name, bracket, parameters = node.partition("[")
            return [
                line + bracket + parameters if line.startswith("pytest ") else line
                for test in inside
                if test.name == name
                for line in test.lines
            ]
        if inside:
            # pytest gets whole files, so that it also finds the tests that are not plain functions.
            return [line.partition("::")[0] for test in inside for line in test.lines]
    return [line for test in tests if word in test.name for line in test.lines]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("filters", nargs="*", help="default: the lint and all tests")
    parser.add_argument("--all", action="store_true", help="let filters match long C++ tests")
    arguments = parser.parse_intermixed_args()
    python = python_tests(arguments.build)
    lines: list[str] = []
    if arguments.filters:
        tests = cpp_tests(arguments.build) + script_tests(arguments.build) + python
        allowed = [test for test in tests if arguments.all or "LONG_" not in test.name]
        for word in arguments.filters:
            if not (selected := select(word, allowed)):
                hint = ", except long ones, which need --all" if select(word, tests) else ""
                sys.exit(f"error: no test matches the filter '{word}'{hint}")
            lines += selected
    else:
        lines = [*LINT, "target tests/all", "ctest .*", "gtest *", *select(str(TESTS), python)]
    print("\n".join(dict.fromkeys(lines)))


if __name__ == "__main__":
    main()
