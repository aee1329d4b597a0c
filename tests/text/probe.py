"""Calls the text layer through text_probe."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("TANDEM_BUILD", ROOT / "build")) / "tests/text/text_probe"
# Multiplies the number of random cases, for a longer search than CI's.
ROUNDS = int(os.environ.get("TEXT_TEST_ROUNDS", "1"))


class RefusedError(Exception):
    """The text layer returned an error."""


class Probe:
    """One process, with one tokenizer and one template at a time. A crash fails the test."""

    def __init__(self, scratch: Path) -> None:
        self._source = scratch / "chat_template.jinja"
        self._loaded: str | None = None
        # Work or memory without a bound ends the process, and so fails a test instead of hanging.
        limits = ["prlimit", f"--cpu={60 * ROUNDS}", f"--as={2 << 30}", "--core=0"]
        self._process = subprocess.Popen(
            [*limits, BINARY], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __call__(self, call: str, **arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        if call == "load_template":
            self._loaded = None
        request = json.dumps({"call": call, **arguments}, default=str, ensure_ascii=False)
        self._process.stdin.write(request.encode() + b"\n")
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        assert line, f"text_probe ended with status {self._process.wait()}"
        reply = json.loads(line)
        if "error" in reply:
            raise RefusedError(reply["error"])
        return reply["result"]

    def render(self, source: str, variables: dict[str, Any]) -> str:
        self._load(source)
        return self("render", variables=variables)

    def encode_chat(self, source: str, variables: dict[str, Any]) -> list[int]:
        """The ids of a client's conversation, with the tokenizer that was loaded last."""
        self._load(source)
        return self("encode_chat", variables=variables)

    def peak_memory(self) -> int:
        """In bytes."""
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) << 10

    def _load(self, source: str) -> None:
        if source != self._loaded:
            self._source.write_bytes(source.encode())
            self("load_template", folder=self._source.parent)
            self._loaded = source

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
