"""A loopback proxy before the test's API server, which can leave connections half open, or answer 429."""

import select
import socket
import ssl
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

_TOO_MANY = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Wire:
    def __init__(self, server, listener):
        self._server, self._listener = server, listener
        self.url = f"https://127.0.0.1:{listener.getsockname()[1]}"
        # A request whose first line holds this text gets no answer, or 429.
        self.swallow = self.throttle = None
        # The time and first line of each request.
        self.requests = []
        self._epoch = 0

    def go_half_open(self):
        """The connections that exist pass nothing more, and are not closed."""
        self._epoch += 1

    def serve(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=(self._listener.accept()[0],), daemon=True).start()

    def _connect(self, plain):
        inward, certificate = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._server.ca_file
        inward.load_cert_chain(certificate, certificate.with_suffix(".key"))
        outward, address = (
            ssl.create_default_context(cafile=certificate),
            ("127.0.0.1", urlsplit(self._server.url).port),
        )
        with (
            suppress(OSError),
            inward.wrap_socket(plain, server_side=True) as client,
            outward.wrap_socket(socket.create_connection(address), server_hostname=address[0]) as upstream,
        ):
            self._relay(client, upstream, self._epoch)

    def _relay(self, client, upstream, epoch):
        while True:
            for source in [end for end in (client, upstream) if end.pending()] or select.select(
                [client, upstream], [], []
            )[0]:
                source.setblocking(False)
                try:
                    data = source.recv(65536)
                except ssl.SSLWantReadError:
                    continue
                finally:
                    source.setblocking(True)
                if not data:
                    return
                if source is client and b" HTTP/1.1\r\n" in data:
                    line = data.partition(b"\r\n")[0].decode()
                    self.requests.append((time.monotonic(), line))
                    if self.throttle and self.throttle in line:
                        client.sendall(_TOO_MANY)
                        return
                    if self.swallow and self.swallow in line:
                        epoch = -1
                if epoch == self._epoch:
                    (upstream if source is client else client).sendall(data)


@contextmanager
def wire(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy = Wire(server, listener)
        threading.Thread(target=proxy.serve, daemon=True).start()
        yield proxy
