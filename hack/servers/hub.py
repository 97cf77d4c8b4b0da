"""A small server that answers as the Hugging Face Hub does, for the folders that it is given.

A data set's name starts with datasets/. With `xet`, large files are also served by Xet's protocol.

Also a program that needs only the standard library: `python hub.py HOST PORT REPO=FOLDER... [--token TOKEN]`.
"""

import argparse
import hashlib
import json
import re
import ssl
import struct
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 3
_CHUNK_BYTES, _XORB_BYTES = 64 << 10, 16 << 20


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
        # As on the Hub, a larger file is sent only in bounded ranges, or by Xet.
        self.largest_answer = 50 * 10**9
        self.xet = False
        # Requests whose path holds this text get 429, with these headers, until `time.monotonic()` is this.
        self.rate_limit: tuple[str, dict[str, str], float] = ("", {}, 0)
        # The path and headers of each request.
        self.requests: list[tuple[str, dict[str, str]]] = []

    def commit(self, repo: str) -> str:
        return hashlib.sha1(json.dumps(self.tree(repo)).encode()).hexdigest()

    def tree(self, repo: str) -> list[dict[str, Any]]:
        paths = sorted(self.repos[repo].rglob("*"))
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
        hub.requests.append((url.path, {name.lower(): value for name, value in self.headers.items()}))
        if hub.statuses:
            return self._send(hub.statuses.pop(0))
        if hub.rate_limit[0] in url.path and time.monotonic() < hub.rate_limit[2]:
            return self._send(429, headers=hub.rate_limit[1])
        return self._xet(url.path.split("/")[2:]) if url.path.startswith("/xet/") else self._repository()

    do_HEAD = do_POST = do_GET

    def _repository(self) -> None:
        hub, url = self.server, urlsplit(self.path)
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
            query = parse_qs(url.query)
            start, recursive = int(query.get("cursor", ["0"])[0]), query.get("recursive", ["false"])[0].lower()
            entries = [entry for entry in hub.tree(repo) if recursive == "true" or "/" not in entry["path"]]
            end = start + PAGE_SIZE
            link = {"Link": f'<{self._origin()}{url.path}?recursive={recursive}&cursor={end}>; rel="next"'}
            return self._send(200, json.dumps(entries[start:end]).encode(), link if end < len(entries) else {})
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._send(401, headers={"X-Error-Code": "GatedRepo"})
        if self.command == "HEAD":
            file = _describe(hub.repos[repo] / name)
            etag = file.get("lfs", file)["oid"]
            headers = {"Content-Length": file["size"], "ETag": etag, "X-Repo-Commit": commit}
            if hub.xet and "lfs" in file:
                headers |= {"X-Xet-Hash": etag, "X-Xet-Refresh-Route": f"{self._origin()}/xet/token"}
            return self._send(200, headers=headers)
        return self._send_file(hub.repos[repo] / name)

    def _xet(self, parts: list[str]) -> None:
        """A file's hash is its SHA-256, and each of its xorbs holds the next of its chunks, uncompressed."""
        url, expiry = f"{self._origin()}/xet", int(time.time()) + 3600
        if parts == ["token"]:
            grant = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": "xet-token", "X-Xet-Token-Expiration": expiry}
            return self._send(
                200, json.dumps({"casUrl": url, "accessToken": "xet-token", "exp": expiry}).encode(), grant
            )
        hub = self.server
        files = {
            e["lfs"]["oid"]: hub.repos[repo] / e["path"] for repo in hub.repos for e in hub.tree(repo) if "lfs" in e
        }
        if parts[0] == "xorbs":
            with files[parts[1]].open("rb") as file:
                file.seek(int(parts[2]))
                chunks = filter(None, [file.read(_CHUNK_BYTES) for _ in range(_XORB_BYTES // _CHUNK_BYTES)])
            return self._send(206, b"".join(struct.pack("<II", len(c) << 8, len(c) << 8) + c for c in chunks))
        if parts[:2] != ["v1", "reconstructions"]:
            return self._send(404)
        size = files[parts[2]].stat().st_size
        start, end = self._range(size)
        if start >= size:
            return self._send(416)
        answer: dict[str, Any] = {"offset_into_first_range": start % _XORB_BYTES, "terms": [], "fetch_info": {}}
        for offset in range(start - start % _XORB_BYTES, end, _XORB_BYTES):
            length = min(_XORB_BYTES, size - offset)
            name, count = hashlib.sha256(f"{parts[2]}{offset}".encode()).hexdigest(), -(-length // _CHUNK_BYTES)
            span, stored = {"start": 0, "end": count}, {"start": 0, "end": length + 8 * count - 1}
            answer["terms"].append({"hash": name, "unpacked_length": length, "range": span})
            answer["fetch_info"][name] = [
                {"range": span, "url": f"{url}/xorbs/{parts[2]}/{offset}", "url_range": stored}
            ]
        return self._send(200, json.dumps(answer).encode())

    def _range(self, size: int) -> tuple[int, int]:
        start, _, last = self.headers.get("Range", "bytes=0-")[6:].partition("-")
        return int(start), min(int(last or size) + 1, size)

    def _origin(self) -> str:
        return f"{self.server.url.partition(':')[0]}://{self.headers['Host']}"

    def _send_file(self, path: Path) -> None:
        hub, is_weights = self.server, path.suffix == ".safetensors"
        size, ranged = path.stat().st_size, hub.honour_ranges and "Range" in self.headers
        start, end = self._range(size) if ranged else (0, size)
        if end - start > hub.largest_answer:
            self._send(400)
            return
        hub.downloads.append((path.name, start))
        stated = {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if ranged else {}
        self._send(206 if ranged else 200, headers={"Content-Length": end - start, **stated})
        with path.open("rb") as file:
            if hub.garble and is_weights:
                data = file.read()
                self.wfile.write(data[start:-1] + bytes([data[-1] ^ 1]))
            elif end > start:
                self.connection.sendfile(file, start, min(end - start, (is_weights and hub.cut_after) or size))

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
