"""Certificates made by the `openssl` command, as docs/access.md shows."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


def openssl(*words: object) -> bytes:
    return subprocess.run(["openssl", *map(str, words)], check=True, capture_output=True).stdout


@dataclass
class Identity:
    cert: Path
    key: Path

    @property
    def flags(self) -> list[object]:
        return ["--tls-cert", self.cert, "--tls-key", self.key]


def certify(path: Path, signer: Identity | None = None, *extensions: str) -> Identity:
    """Makes a certificate. Given only `path`, it makes a self-signed authority."""
    made = Identity(path.with_suffix(".crt"), path.with_suffix(".key"))
    command: list[object] = ["req", "-x509", "-noenc", "-subj", f"/CN={path.name}", "-days", 2]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-CA", signer.cert, "-CAkey", signer.key] if signer else []
    for extension in extensions:
        command += ["-addext", extension]
    openssl(*command, "-keyout", made.key, "-out", made.cert)
    return made


def issue(path: Path, signer: Identity | None, names: str = "IP:127.0.0.1", *more: str) -> Identity:
    return certify(path, signer, "basicConstraints=CA:FALSE", f"subjectAltName={names}", *more)
