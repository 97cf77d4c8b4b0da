"""A small server that answers as the Hugging Face Hub does, for the folders that it is given.

A data set's name starts with datasets/.

Also a program that needs only the standard library: `python hub.py HOST PORT REPO=FOLDER... [--token TOKEN]`.
"""

import argparse
import hashlib
import json
import re
import ssl
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 3


class Hub(ThreadingHTTPServer):
    def __init__(
        self,
        repos: Mapping[str, Path | str],
        token: str | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__((host, port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://{host}:{self.server_port}"
        self.repos, self.token = {name: Path(folder) for name, folder in repos.items()}, token
        # (file name, first byte) of each download.
        self.downloads: list[tuple[str, int]] = []
        # Faults: the bytes of a weight file sent per connection, statuses to answer first, and wrong bytes.
        self.cut_after: int | None = None
        self.statuses: list[int] = []
        self.garble = False
        self.honour_ranges = True

    def commit(self, repo: str) -> str:
        return hashlib.sha1(json.dumps(self.tree(repo)).encode()).hexdigest()

    def tree(self, repo: str) -> list[dict[str, Any]]:
        paths = sorted(self.repos[repo].glob("**/*" if repo.startswith("datasets/") else "*"))
        return [{"path": path.relative_to(self.repos[repo]).as_posix(), **_describe(path)} for path in paths]

    def weight_downloads(self) -> list[tuple[str, int]]:
        return [download for download in self.downloads if download[0].endswith(".safetensors")]


def _describe(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {"type": "directory", "size": 0, "oid": _git_id(b"")}
    status = path.stat()
    if path.suffix not in (".safetensors", ".bin"):
        return {"type": "file", "size": status.st_size, "oid": _git_id(path.read_bytes())}
    sha256 = _sha256(path, status.st_ctime_ns)
    # Git holds only a pointer to a large file.
    pointer = f"oid sha256:{sha256}\nsize {status.st_size}\n".encode()
    lfs = {"oid": sha256, "size": status.st_size, "pointerSize": len(pointer)}
    return {"type": "file", "size": status.st_size, "oid": _git_id(pointer), "lfs": lfs}


def _git_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@cache
def _sha256(path: Path, _changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Handler(BaseHTTPRequestHandler):
    server: Hub

    def do_GET(self) -> None:
        hub, url = self.server, urlsplit(self.path)
        if hub.statuses:
            return self._send(hub.statuses.pop(0))
        path = re.sub(r"^/api(/models)?", "", url.path)
        match = re.fullmatch(r"/((?:datasets/)?[^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)(?:/(.+))?", path)
        repo, action, revision, name = (unquote(part or "") for part in match.groups()) if match else [""] * 4
        if repo not in hub.repos:
            return self._send(401, headers={"X-Error-Message": "Invalid username or password."})
        if revision not in ("main", "refs/pr/1", commit := hub.commit(repo)):
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self._send(200, json.dumps({"id": repo, "sha": commit}).encode())
        if action == "tree":
            start, entries = int(parse_qs(url.query).get("cursor", ["0"])[0]), hub.tree(repo)
            end = start + PAGE_SIZE
            link = {"Link": f'<{self._origin()}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
            return self._send(200, json.dumps(entries[start:end]).encode(), link)
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._send(401, headers={"X-Error-Code": "GatedRepo"})
        if self.command == "HEAD":
            file = _describe(hub.repos[repo] / name)
            etag = file.get("lfs", file)["oid"]
            return self._send(200, headers={"Content-Length": file["size"], "ETag": etag, "X-Repo-Commit": commit})
        return self._send_file(hub.repos[repo] / name)

    do_HEAD = do_GET

    def _origin(self) -> str:
        return f"{self.server.url.partition(':')[0]}://{self.headers['Host']}"

    def _send_file(self, path: Path) -> None:
        hub, is_weights = self.server, path.suffix == ".safetensors"
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honour_ranges else 0
        hub.downloads.append((path.name, start))
        self._send(206 if start else 200, headers={"Content-Length": path.stat().st_size - start})
        with path.open("rb") as file:
            if hub.garble and is_weights:
                data = file.read()
                self.wfile.write(data[start:-1] + bytes([data[-1] ^ 1]))
            else:
                self.connection.sendfile(file, start, hub.cut_after if is_weights else None)

    def _send(self, status: int, body: bytes = b"", headers: Mapping[str, object] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def hub_server(repos: Mapping[str, Path | str], **options: Any) -> Iterator[Hub]:
    with Hub(repos, **options) as hub:
        threading.Thread(target=hub.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("host")
    parser.add_argument("port", type=int)
    parser.add_argument("repos", nargs="+")
    parser.add_argument("--token")
    given = parser.parse_args()
    Hub(dict(repo.split("=", 1) for repo in given.repos), given.token, given.host, given.port).serve_forever()
