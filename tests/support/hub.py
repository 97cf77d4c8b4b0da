"""A small server that answers as the Hugging Face Hub does, for the folders that a test gives it.

A data set's name starts with datasets/.

Also a program: `python -m tests.support.hub HOST PORT REPO=FOLDER... [--token TOKEN]`.
"""

import argparse
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_SIZE = 3


class Hub(ThreadingHTTPServer):
    def __init__(self, repos, token=None, host="127.0.0.1", port=0, tls=None):
        super().__init__((host, port), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://{host}:{self.server_port}"
        self.repos, self.token = {name: Path(folder) for name, folder in repos.items()}, token
        # (file name, first byte) of each download.
        self.downloads = []
        # Faults: the bytes of a weight file sent per connection, statuses to answer first, and wrong bytes.
        self.cut_after = None
        self.statuses = []
        self.garble = False
        self.honour_ranges = True

    def commit(self, repo):
        return hashlib.sha1(json.dumps(self.tree(repo)).encode()).hexdigest()

    def tree(self, repo):
        entries = []
        for path in sorted(self.repos[repo].glob("**/*" if repo.startswith("datasets/") else "*")):
            name = path.relative_to(self.repos[repo]).as_posix()
            data = path.read_bytes() if path.is_file() else b""
            entry = {"type": "file" if path.is_file() else "directory", "path": name, "size": len(data)}
            entry["oid"] = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
            if path.suffix in (".safetensors", ".bin"):
                entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)}
            entries.append(entry)
        return entries

    def weight_downloads(self):
        return [download for download in self.downloads if download[0].endswith(".safetensors")]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        if hub.statuses:
            return self._send(hub.statuses.pop(0))
        path = re.sub(r"^/api(/models)?", "", url.path)
        match = re.fullmatch(r"/((?:datasets/)?[^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)(?:/(.+))?", path)
        repo, action, revision, name = (unquote(part or "") for part in match.groups()) if match else [""] * 4
        if repo not in hub.repos:
            return self._send(401, headers={"X-Error-Message": "Invalid username or password."})
        if revision not in ("main", "refs/pr/1", hub.commit(repo)):
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action == "revision":
            return self._send(200, json.dumps({"sha": hub.commit(repo)}).encode())
        if action == "tree":
            start, entries = int(parse_qs(url.query).get("cursor", ["0"])[0]), hub.tree(repo)
            end = start + PAGE_SIZE
            link = {"Link": f'<{self._origin()}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
            return self._send(200, json.dumps(entries[start:end]).encode(), link)
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self._send(401, headers={"X-Error-Code": "GatedRepo"})
        return self._send_file(hub.repos[repo] / name)

    def _origin(self):
        return f"{self.server.url.partition(':')[0]}://{self.headers['Host']}"

    def _send_file(self, path):
        hub, is_weights = self.server, path.suffix == ".safetensors"
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honour_ranges else 0
        hub.downloads.append((path.name, start))
        data = path.read_bytes()[start:]
        if hub.garble and is_weights:
            data = data[:-1] + bytes([data[-1] ^ 1])
        self._send(206 if start else 200, data, cut=hub.cut_after if is_weights else None)

    def _send(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *args):
        pass


@contextmanager
def hub_server(repos, **options):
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
