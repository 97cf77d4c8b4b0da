"""Debian's Prometheus and Alertmanager on loopback, with a receiver that keeps what it is sent."""

import json
import math
import threading
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from hack.apiserver import free_ports, running
from hack.cluster.tools import unpacked
from tests.support.nodeless import eventually

# Debian's Alertmanager reads its templates from /usr/share only. It alone sees the unpacked folder there.
_WITH_USR_SHARE = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /usr/share && exec "$@"']


def installed(path):
    return unpacked("prometheus", "prometheus-alertmanager") / path


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


class Prometheus:
    def __init__(self, port, notifications):
        self._port, self._notifications = port, notifications

    def api(self, path, **parameters):
        url = f"http://127.0.0.1:{self._port}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
            return json.load(response)["data"]

    def wait_for(self, query):
        """Until it gives a number. On a busy machine any one scrape may time out."""

        def answered():
            return any(math.isfinite(float(row["value"][1])) for row in self.api("query", query=query)["result"])

        try:
            eventually(answered)
        except AssertionError:
            raise AssertionError(f"no result for {query}") from None

    def delivered(self, **labels):
        return [alert for alert in self._notifications if labels.items() <= alert["labels"].items()]


@contextmanager
def _receiver(notifications):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{http.server_port}"
        finally:
            http.shutdown()


def _alertmanager(folder, port, receiver_url):
    config = {
        "route": {"receiver": "test", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"},
        "receivers": [{"name": "test", "webhook_configs": [{"url": receiver_url, "send_resolved": True}]}],
    }
    return [
        *_WITH_USR_SHARE,
        installed("usr/share"),
        installed("usr/bin/prometheus-alertmanager"),
        f"--config.file={write_json(folder / 'alertmanager.json', config)}",
        f"--storage.path={folder / 'alertmanager'}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
    ]


def _prometheus(folder, port, alertmanager_port, scrape, rules):
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "500ms"},
        "rule_files": [str(write_json(folder / "rules.json", rules))],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager_port}"]}]}]},
        "scrape_configs": [scrape],
    }
    return [
        installed("usr/bin/prometheus"),
        f"--config.file={write_json(folder / 'prometheus.json', config)}",
        f"--storage.tsdb.path={folder / 'prometheus'}",
        f"--web.listen-address=127.0.0.1:{port}",
        # An alert that comes before Alertmanager is discovered is otherwise sent a minute later.
        "--rules.alert.resend-delay=10s",
    ]


@contextmanager
def monitoring(folder, scrape, rules):
    """`scrape` is a scrape configuration, and `rules` the content of a rule file."""
    (port, alertmanager_port), notifications = free_ports(2), []
    with ExitStack() as stack:
        receiver_url = stack.enter_context(_receiver(notifications))
        for name, command, ready in (
            ("alertmanager", _alertmanager(folder, alertmanager_port, receiver_url), "Listening on"),
            ("prometheus", _prometheus(folder, port, alertmanager_port, scrape, rules), "Server is ready"),
        ):
            log = folder / f"{name}.log"
            _wait_until_logged(stack.enter_context(running(command, log)), log, ready)
        yield Prometheus(port, notifications)


def _wait_until_logged(process, log, text):
    eventually(lambda: process.poll() is not None or text in log.read_text(), 120)
    assert process.poll() is None, log.read_text()
