"""The cluster, through kubectl: so every kubeconfig and login plugin works, and no client library slows the start."""

import json
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

from enginebuild_cli.errors import UnreadableInputError

# Spelled out, because importing the models would slow --help.
BUILDS = "enginebuilds.enginebuild.dev"

_REQUEST_TIMEOUT = "--request-timeout=20s"
_NO_CLUSTER = (
    *("connection to the server", "Unable to connect", "dial tcp", "no configuration has been provided"),
    *("context deadline exceeded", "unable to handle the request"),
)


class UnreachableError(UnreadableInputError):
    pass


@dataclass(frozen=True)
class Kubectl:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None

    def get(self, *arguments: str) -> Any:
        return json.loads(self._run("get", "--output=json", *arguments))

    def build(self, name: str) -> Any:
        return self.get(BUILDS, "--", _bare(name))

    def patch(self, name: str, patch: object) -> Any:
        arguments = ["--type=merge", f"--patch={json.dumps(patch)}", "--output=json", BUILDS, "--", _bare(name)]
        return json.loads(self._run("patch", *arguments))

    def watch(self, name: str, seconds: float | None) -> Iterator[tuple[str, Any]]:
        """Each event's type and build, starting with the build as it is. It outlasts the API server's restarts."""
        deadline = None if seconds is None else time.monotonic() + seconds
        arguments = ["get", "--watch", "--output-watch-events", "--output=json", BUILDS, "--", _bare(name)]
        while (left := deadline and deadline - time.monotonic()) is None or left > 0:
            try:
                with self.stream(*arguments, seconds=left) as output:
                    for event in _json_objects(output):
                        if event["type"] in ("ADDED", "MODIFIED", "DELETED"):
                            yield event["type"], event["object"]
            except UnreachableError:
                pass
            time.sleep(max(0, min(1, deadline - time.monotonic())) if deadline else 1)

    @contextmanager
    def stream(self, *arguments: str, seconds: float | None = None) -> Iterator[IO[bytes]]:
        """The output as it comes. It ends without an error after `seconds`."""
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(self._command(*arguments), stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdout
            timer = threading.Timer(seconds or 0, process.kill)
            timer.daemon = True
            if seconds:
                timer.start()
            try:
                yield process.stdout
                process.wait()
            finally:
                timer.cancel()
                process.kill()
            if process.returncode > 0:
                errors.seek(0)
                raise _explained(errors.read().decode(errors="replace"))

    def _run(self, verb: str, *arguments: str) -> bytes:
        with self.stream(verb, _REQUEST_TIMEOUT, *arguments) as output:
            return output.read()

    def _command(self, *arguments: str) -> list[str]:
        if not (program := shutil.which("kubectl")):
            raise UnreadableInputError("this command needs kubectl on PATH")
        return [program, *(f"--{flag}={value}" for flag, value in vars(self).items() if value), *arguments]


def _bare(name: str) -> str:
    """Also takes what `kubectl get -o name` prints."""
    return name.rpartition("/")[2]


def _json_objects(output: IO[bytes]) -> Iterator[Any]:
    """kubectl prints an object on one line or, in some releases, indented."""
    lines: list[bytes] = []
    for line in output:
        lines.append(line)
        if line[:1] in b"{}" and line.rstrip().endswith(b"}"):
            try:
                yield json.loads(b"".join(lines))
            except ValueError:  # Cut short by the end of the watch.
                return
            lines = []


def _explained(errors: str) -> UnreadableInputError:
    last = (errors.strip().splitlines() or ["kubectl failed"])[-1].removeprefix("error: ")
    if any(words in last for words in _NO_CLUSTER):
        return UnreachableError(
            f"no cluster answers: {last}\n"
            "Check --kubeconfig, --context and KUBECONFIG. `enginebuild run` needs no cluster."
        )
    if "doesn't have a resource type" in last:
        return UnreadableInputError("this cluster has no EngineBuild resource. Install the enginebuild chart.")
    return UnreadableInputError(last.removeprefix("Error from server ").partition("): ")[2] or last)
