"""A stand-in for the Hugging Face hub on loopback, for the real `hf` client to download from."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit


def _etag(data: bytes) -> str:
    """The hub names a large file by its SHA-256, and a small one by 40 digits."""
    return (hashlib.sha256 if len(data) > 10 << 20 else hashlib.sha1)(data).hexdigest()


def _lfs_fields(data: bytes) -> dict[str, object]:
    etag = _etag(data)
    return {"lfs": {"oid": etag, "size": len(data), "pointerSize": 134}} if len(etag) == 64 else {}


class Hub:
    """Serves the model `name`. `env` points a client at it, with an empty cache."""

    def __init__(self, name: str, cache: Path) -> None:
        self.name = name
        self.downloaded: set[str] = set()
        # Files that are listed but cannot be fetched.
        self.withheld: set[str] = set()
        # A folder to publish as soon as a file has been downloaded.
        self.upcoming: Path | None = None
        self._commits: dict[str, dict[str, bytes]] = {}
        self._main = ""
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self) -> bytes:
                commit, body = hub._reply(self.command, urlsplit(self.path).path)
                self.send_response(404 if body is None else 200)
                if body is None:
                    self.send_header("X-Error-Code", "EntryNotFound" if commit else "RepoNotFound")
                else:
                    self.send_header("X-Repo-Commit", commit)
                self.send_header("ETag", _etag(body or b""))
                self.send_header("Content-Length", str(len(body or b"")))
                self.end_headers()
                return body or b""

            def do_GET(self) -> None:
                self.wfile.write(self.do_HEAD())

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.env = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        }

    def publish(self, folder: Path) -> str:
        """Makes the folder's files a new commit on the main branch, and returns that."""
        self._main = f"{len(self._commits) + 1:040x}"
        self._commits[self._main] = {
            str(file.relative_to(folder)): file.read_bytes()
            for file in folder.rglob("*")
            if file.is_file()
        }
        return self._main

    def _reply(self, method: str, path: str) -> tuple[str, bytes | None]:
        """The commit that `path` belongs to, if any, and the body."""
        if path == f"/api/models/{self.name}/revision/main":
            return self._main, json.dumps({"id": self.name, "sha": self._main}).encode()
        path = path.replace("/resolve/main/", f"/resolve/{self._main}/")
        for commit, files in list(self._commits.items()):
            if path == f"/api/models/{self.name}/tree/{commit}":
                tree = [
                    {"type": "file", "path": name, "size": len(data)}
                    | {"oid": hashlib.sha1(data).hexdigest()}
                    | _lfs_fields(data)
                    for name, data in files.items()
                ]
                return commit, json.dumps(tree).encode()
            name = path.removeprefix(f"/{self.name}/resolve/{commit}/")
            if name == path:
                continue
            if name not in files or name in self.withheld:
                return commit, None
            if method == "GET":
                self._note_download(name)
            return commit, files[name]
        return "", None

    def _note_download(self, name: str) -> None:
        self.downloaded.add(name)
        if self.upcoming:
            self.publish(self.upcoming)
            self.upcoming = None

    def stop(self) -> None:
        """From now on, connections are refused."""
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
