"""The filters of scripts/test."""

import subprocess
import sys
from pathlib import Path

from support.process import BUILD, ROOT, TIMEOUT

THIS_FILE = Path(__file__).resolve().relative_to(ROOT)


def select(*filters):
    command = [sys.executable, str(ROOT / "scripts/select_tests.py"), str(BUILD), *filters]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT)


def selected(*filters):
    """The lines of output, grouped by their first word."""
    result = select(*filters)
    assert result.returncode == 0, result.stderr
    groups: dict[str, list[str]] = {}
    for line in result.stdout.splitlines():
        kind, _, value = line.partition(" ")
        groups.setdefault(kind, []).append(value)
    return groups


def test_with_no_filter_every_python_file_and_the_lint_are_selected():
    everything = selected()
    files = {str(file.relative_to(ROOT)) for file in (ROOT / "tests").rglob("test_*.py")}
    assert set(everything["pytest"]) == files
    assert (everything["ctest"], everything["gtest"], everything["lint"]) == ([".*"], ["*"], [""])


def test_a_cpp_suite_builds_and_runs_only_its_program():
    suite = selected("PagePool.")
    assert set(suite) == {"target", "ctest", "gtest"}
    assert suite["ctest"] == ["engine"]
    assert suite["target"] == [f"{name}_test" for name in suite["ctest"]]
    assert all(name.startswith("PagePool.") for name in suite["gtest"])


def test_a_python_test_is_found_by_its_name_its_id_or_its_folder():
    name = "test_a_python_test_is_found_by_its_name_its_id_or_its_folder"
    assert selected(name[7:])["pytest"] == [f"{THIS_FILE}::{name}"]
    assert selected(f"{THIS_FILE}::{name}[x]")["pytest"] == [f"{THIS_FILE}::{name}[x]"]
    assert selected("scripts")["pytest"] == [str(THIS_FILE)]


def test_a_filter_that_matches_nothing_is_an_error_even_beside_one_that_matches():
    result = select("lint", "no such test")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == "error: no test matches the filter 'no such test'\n"
