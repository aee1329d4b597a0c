"""What `cmake --install` and the Debian package hold. scripts/package-check goes further."""

import re
import shlex
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from containers import answers, expect_answer
from programs import attempt, call

from support.front_end import TINY_V3
from support.process import BUILD, ROOT, TIMEOUT, Process, only_error, run, wait_for
from support.units import held_port

UNITS = ["tandem-up", "tandem-router", "tandem-prefill@0", "tandem-decode@0"]


def test_the_installed_binary_does_not_look_into_the_checkout(prefix):
    assert not re.search("RPATH|RUNPATH", call("readelf", "--dynamic", prefix / "bin/tandem"))


def test_without_the_hub_client_it_says_what_to_install(prefix):
    result = attempt(prefix / "bin/tandem", "up", "--model", "owner/name", env={"PATH": ""})
    assert "pipx install huggingface_hub" in only_error(result)


def test_a_client_can_be_generated_from_the_installed_protos(prefix, tmp_path):
    protos = ["tandem/v1/chat.proto", "tandem/v1/admin.proto"]
    call("protoc", "-I", prefix / "include", "--python_out", tmp_path, *protos)
    assert "StreamChatCompletion" in (tmp_path / "tandem/v1/chat_pb2.py").read_text()


def test_the_debian_package(tmp_path):
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    version = run("--version").stdout.split()[1]
    assert package.name == f"tandem_{version}_amd64.deb"

    depends = call("dpkg-deb", "--field", package, "Depends")
    names = {each.split()[0] for each in depends.split(",")}
    assert {"libc6", "libgrpc++1.51", "libibverbs1", "ibverbs-providers"} <= names
    assert not [name for name in names if re.search("-dev|cuda|nvidia", name)]

    entries = [line.split() for line in call("dpkg-deb", "--contents", package).splitlines()]
    assert {entry[1] for entry in entries} == {"root/root"}
    modes = {entry[-1].removeprefix("./usr/"): entry[0] for entry in entries}
    assert modes["bin/tandem"] == modes["bin/tandem-node"] == "-rwxr-xr-x"
    licences = ["xgrammar", "xgrammar-notice", "dlpack", "picojson", "cli11", "nlohmann-json"]
    if cached(BUILD, "TANDEM_CUDA") == "ON":
        licences += ["cutlass", "nccl", "cuda-runtime"]
    for file in [
        "include/tandem/v1/chat.proto",
        "lib/systemd/system/tandem-up.service",
        "share/tandem/monitoring/dashboard.json",
        "share/doc/tandem/copyright",
        *[f"share/doc/tandem/licences/{name}" for name in licences],
    ]:
        assert modes[file] == "-rw-r--r--"


def cached(folder, name):
    found = re.search(rf"^{name}:\w+=(.*)$", (folder / "CMakeCache.txt").read_text(), re.MULTILINE)
    return found and found[1]


@pytest.mark.skipif(cached(BUILD, "TANDEM_CUDA") != "ON", reason="built without CUDA")
def test_the_toolkit_and_its_licence_are_found_when_nvcc_is_a_wrapper_script(tmp_path):
    wrapper = tmp_path / "elsewhere/bin/nvcc"
    wrapper.parent.mkdir(parents=True)
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.quote(cached(BUILD, "NVCC"))} "$@"\n')
    wrapper.chmod(0o755)
    for installed in ["cuda", "venv"]:
        (tmp_path / installed).symlink_to(BUILD / installed)

    call("cmake", "-GNinja", "-S", ROOT, "-B", tmp_path, "-DTANDEM_CUDA=ON", f"-DNVCC={wrapper}")
    assert Path(cached(tmp_path, "CUDART_STATIC")).samefile(cached(BUILD, "CUDART_STATIC"))
    assert 'RENAME "cuda-runtime"' in (tmp_path / "cmake_install.cmake").read_text()


def test_systemd_takes_the_units(prefix, tmp_path):
    shutil.copytree(prefix, tmp_path / "usr")
    root = ["--root", tmp_path]
    units = [f"{unit}.service" for unit in UNITS]
    result = attempt("systemd-analyze", "verify", *root, "--recursive-errors=no", *units)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")
    # This shows that each unit has the common settings.
    for unit in units:
        report = call("systemd-analyze", "security", "--offline=yes", *root, unit)
        assert "transient non-root user" in report


def start_unit(prefix, unit, settings):
    """Runs ExecStart as systemd would, with `settings` from an environment file."""
    text = (prefix / f"lib/systemd/system/{unit.replace('@0', '@')}.service").read_text()
    keys = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    env = dict(word.split("=") for word in shlex.split(keys.get("Environment", ""))) | settings
    program, *words = keys["ExecStart"].split()
    words = [re.sub(r"\$\{(\w+)\}", lambda found: env[found[1]], word) for word in words]
    return Process(*words, env=env, program=prefix / "bin" / program)


@pytest.mark.parametrize("units", [UNITS[:1], UNITS[1:]], ids=["up", "apart"])
def test_the_units_commands_serve_and_stop(prefix, units):
    with ExitStack() as stack:
        join = stack.enter_context(held_port())
        settings = {"MODEL": str(TINY_V3), "THREADS": "1", "JOIN": join, "ROUTER": join}
        settings |= {"GRPC": "127.0.0.1:0", "HTTP": "127.0.0.1:0"}
        env = {f"TANDEM_{name}": value for name, value in settings.items()}
        services = [stack.enter_context(start_unit(prefix, unit, env)) for unit in units]
        front_end = services[0].ready
        wait_for(lambda: answers(f"http://{front_end['http']}/ready"), "both pools")
        expect_answer(prefix, front_end["grpc"], {})
        assert [service.stop() for service in services] == [0] * len(units)


def test_a_workers_rank_feeds_the_watchdog_of_its_unit(prefix):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd, held_port() as join:
        systemd.bind("")
        systemd.settimeout(TIMEOUT)
        # systemd names the unit's main process, which is not the rank.
        env = {"WATCHDOG_PID": "1", "WATCHDOG_USEC": "1000000"}
        env["NOTIFY_SOCKET"] = "@" + systemd.getsockname()[1:].decode()
        env |= {"TANDEM_MODEL": str(TINY_V3), "TANDEM_THREADS": "1", "TANDEM_ROUTER": join}
        with start_unit(prefix, "tandem-decode@0", env):
            assert systemd.recv(100) == b"WATCHDOG=1"
