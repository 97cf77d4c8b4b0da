"""A relay on loopback, with which a test breaks the connections to its own server."""

import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def relay(port, *, on_sent=None, on_answered=None):
    """Passes connections on to a server, and yields its own port.

    Each hook is told the size of a block that goes its way. If it returns true, that connection is cut.
    """

    def copy(source, target, hook):
        with suppress(OSError), source, target:
            while (data := source.recv(1 << 16)) and not (hook and hook(len(data))):
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with suppress(OSError), listener:
            while True:
                client = listener.accept()[0]
                with client, socket.create_connection(("127.0.0.1", port)) as server:
                    for ends in ((client.dup(), server.dup(), on_sent), (server.dup(), client.dup(), on_answered)):
                        threading.Thread(target=copy, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=[listener], daemon=True).start()
        yield listener.getsockname()[1]
