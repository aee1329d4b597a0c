"""Running the tandem binary."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TANDEM_BUILD", ROOT / "build")).resolve()
BINARY = BUILD / "tandem"
# How long a test waits for anything, in seconds. Only a failing test waits this long.
TIMEOUT = 600.0
# For a test of one of tandem's own timeouts, in seconds.
SHORT_TIMEOUT = 2
# The timeouts after which tandem gives something up. A slow machine must not reach them.
FAILURE_TIMEOUTS = (
    "worker-heartbeat router-heartbeat rank-heartbeat step-progress empty-pool connect kv-transfer "
    "disk-read"
)
ERROR_PREFIX = "tandem: error: "

T = TypeVar("T")

# A shell's background job ignores SIGINT, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def timeouts(**seconds: float) -> dict[str, str]:
    """The environment for these timeouts, as in `timeouts(empty_pool=2)`.

    The other failure timeouts are an hour, which is longer than any test.
    """
    values: dict[str, float] = dict.fromkeys(FAILURE_TIMEOUTS.split(), 3600)
    values |= {name.replace("_", "-"): value for name, value in seconds.items()}
    return {"TANDEM_TIMEOUTS": ",".join(f"{name}={value}" for name, value in values.items())}


def environment(extra: Mapping[str, str] | None) -> dict[str, str]:
    """The environment of a process under test: long timeouts, and no TANDEM_ setting of ours."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TANDEM_")}
    return kept | timeouts() | dict(extra or {})


def run(
    *arguments: object, env: Mapping[str, str] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs one command to its end."""
    return subprocess.run(
        [BINARY, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment(env),
        timeout=TIMEOUT,
    )


class Process:
    """A command of tandem or `program` in the background. Leaving its `with` block kills it."""

    def __init__(
        self, *arguments: object, env: Mapping[str, str] | None = None, program: Path = BINARY
    ) -> None:
        self.name = f"{program.name} {arguments[0]}"
        self._folder = tempfile.TemporaryDirectory(prefix="tandem-test-")
        self._stdout = Path(self._folder.name, "stdout")
        self._stderr = Path(self._folder.name, "stderr")
        with self._stdout.open("ab") as stdout, self._stderr.open("ab") as stderr:
            self._child = subprocess.Popen(
                [program, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=environment(env),
            )
        self.pid = self._child.pid

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def ready(self) -> dict[str, str]:
        """Waits for the ready line and returns its fields, such as "grpc" or "id"."""
        wait_for(lambda: not self.running or "\n" in self.stdout, f"{self.name} to be ready")
        assert self.stdout.startswith("ready "), f"{self.name} did not start:\n{self.stderr}"
        return dict(field.split("=", 1) for field in self.stdout.splitlines()[0].split()[1:])

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self) -> int:
        """Returns the exit status, or minus the signal that ended the process."""
        return self._child.wait(TIMEOUT)

    def stop(self, number: int = signal.SIGTERM) -> int:
        self.send_signal(number)
        return self.wait()

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        # pytest shows this only for a test that failed.
        print(f"--- {self.name} ({self.pid})\n{self.stderr}")
        self._folder.cleanup()


def only_error(result: subprocess.CompletedProcess[str], status: int = 1) -> str:
    """Checks that a command failed with one message, as its last line, and returns that."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.count(ERROR_PREFIX) == 1, result.stderr
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith(ERROR_PREFIX), result.stderr
    return last_line.removeprefix(ERROR_PREFIX)
