"""The cluster, through kubectl: so every kubeconfig and login plugin works, and no client library slows the start."""

import json
import re
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from enginebuild_cli.errors import UnreadableInputError

# Spelled out, because importing the models would slow --help.
BUILDS = "enginebuilds.enginebuild.dev"
SETS = "enginebuildsets.enginebuild.dev"

_KINDS = {BUILDS: "eb|enginebuilds?", SETS: "ebs|enginebuildsets?"}
_REQUEST_TIMEOUT = "--request-timeout=20s"
_NO_CLUSTER = (
    *("connection to the server", "Unable to connect", "dial tcp", "no configuration has been provided"),
    *("context deadline exceeded", "unable to handle the request"),
)


class UnreachableError(UnreadableInputError):
    pass


class NotFoundError(UnreadableInputError):
    pass


@dataclass(frozen=True)
class Kubectl:
    kubeconfig: str | None = None
    context: str | None = None
    namespace: str | None = None

    def get(self, *arguments: str) -> Any:
        return json.loads(self._run("get", "--output=json", *arguments))

    def build(self, name: str) -> Any:
        if _resource(name) == SETS:
            raise UnreadableInputError(f"{name} is a set. Name one of its builds, which `enginebuild status` lists.")
        return self.get(BUILDS, "--", _bare(name))

    def build_or_set(self, name: str) -> Any:
        """Where both have the name, the build, unless it is written as ebs/NAME."""
        try:
            return self.get(_resource(name) or BUILDS, "--", _bare(name))
        except NotFoundError:
            if not _resource(name):
                with suppress(UnreadableInputError):
                    return self.get(SETS, "--", name)
            raise

    def create(self, body: object, output: str = "name") -> str:
        arguments = ["--validate=false", "--filename=-", f"--output={output}"]
        return self._run("create", *arguments, data=json.dumps(body).encode()).decode()

    def delete(self, *arguments: str) -> None:
        self._run("delete", "--ignore-not-found", "--wait=false", *arguments)

    def patch(self, name: str, patch: object) -> Any:
        arguments = ["--type=merge", f"--patch={json.dumps(patch)}", "--output=json", BUILDS, "--", _bare(name)]
        return json.loads(self._run("patch", *arguments))

    def watch(self, resource: str, name: str, seconds: float | None) -> Iterator[tuple[str, Any]]:
        """Each event's type and object, starting with the object as it is. It outlasts the API server's restarts."""
        deadline = None if seconds is None else time.monotonic() + seconds
        arguments = ["get", "--watch", "--output-watch-events", "--output=json", resource, "--", name]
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
    def stream(self, *arguments: str, seconds: float | None = None, data: bytes = b"") -> Iterator[IO[bytes]]:
        """The output as it comes. It ends without an error after `seconds`. `data` is the input."""
        command, given = self._command(*arguments), subprocess.PIPE if data else None
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=errors) as process,
        ):
            assert process.stdout
            timer = threading.Timer(seconds or 0, process.kill)
            timer.daemon = True
            if seconds:
                timer.start()
            try:
                if process.stdin:
                    with suppress(BrokenPipeError), process.stdin:
                        process.stdin.write(data)
                yield process.stdout
                process.wait()
            finally:
                timer.cancel()
                process.kill()
            if process.returncode > 0:
                errors.seek(0)
                raise _explained(errors.read().decode(errors="replace"))

    def _run(self, verb: str, *arguments: str, data: bytes = b"") -> bytes:
        with self.stream(verb, _REQUEST_TIMEOUT, *arguments, data=data) as output:
            return output.read()

    def _command(self, *arguments: str) -> list[str]:
        if not (program := shutil.which("kubectl")):
            raise UnreadableInputError("this command needs kubectl on PATH")
        return [program, *(f"--{flag}={value}" for flag, value in vars(self).items() if value), *arguments]


def is_name(argument: str) -> bool:
    """Whether it has the form of a name on a cluster: NAME, or as in eb/NAME."""
    return bool(re.fullmatch(r"[a-z0-9][-a-z0-9.]*", _bare(argument) if _resource(argument) else argument))


def _resource(name: str) -> str | None:
    for resource, kind in _KINDS.items():
        if re.fullmatch(rf"(?i:{kind})(\.enginebuild\.dev)?/[^/]*", name):
            return resource
    return None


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
    *earlier, last = errors.strip().splitlines() or ["kubectl failed"]
    if earlier and last.startswith("command terminated with exit code"):  # The cause is what that command said.
        return UnreadableInputError(earlier[-1])
    last = last.removeprefix("error: ")
    if any(words in last for words in _NO_CLUSTER):
        return UnreachableError(
            f"no cluster answers: {last}\n"
            "Check --kubeconfig, --context and KUBECONFIG. `enginebuild run` needs no cluster."
        )
    if "doesn't have a resource type" in last:
        return UnreadableInputError("this cluster has no EngineBuild resource. Install the enginebuild chart.")
    kind = NotFoundError if last.startswith("Error from server (NotFound)") else UnreadableInputError
    return kind(last.removeprefix("Error from server ").partition("): ")[2] or last)
