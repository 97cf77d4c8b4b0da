"""An S3 server that gives every object one ETag, as some do for files that were put on their disk directly."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

# By key: the contents, and the second at which they were written.
Objects = dict[str, tuple[bytes, int]]


class DiskS3(ThreadingHTTPServer):
    def __init__(self, objects: Objects) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.objects, self.requests = f"http://127.0.0.1:{self.server_port}", objects, 0
        self.etag: str | None = "fixed"
        # Otherwise objects can only be listed.
        self.readable = True


class _Handler(BaseHTTPRequestHandler):
    server: DiskS3

    def do_GET(self) -> None:
        s3, url = self.server, urlsplit(self.path)
        s3.requests += 1
        if not url.query:
            key = url.path.split("/", 2)[2]
            return self._send(200, s3.objects[key][0]) if s3.readable else self._send(403, b"")
        etag = "" if s3.etag is None else f"<ETag>{s3.etag}</ETag>"
        entries = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(data)}</Size>{etag}"
            f"<LastModified>2026-01-01T00:00:{second:02}Z</LastModified></Contents>"
            for key, (data, second) in s3.objects.items()
            if key.startswith(parse_qs(url.query)["prefix"][0])
        )
        return self._send(200, f"<ListBucketResult>{entries}</ListBucketResult>".encode())

    do_HEAD = do_GET

    def _send(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if self.server.etag is not None:
            self.send_header("ETag", self.server.etag)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def disk_s3_server(objects: Objects) -> Iterator[DiskS3]:
    with DiskS3(objects) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
