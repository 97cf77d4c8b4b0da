"""The one client of registries: the `oras` program. Its Python SDK would read a whole blob into memory."""

import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.system.credentials import without_secrets
from enginebuild_builder.system.machine import find_program
from enginebuild_builder.transport.certificates import ca_bundle

_WATCH_SECONDS = 0.02
_MISMATCH = re.compile(r"mismatched digest|trailing data")
_BAD_LOGINS = re.compile(r"invalid config format|decode (auth field|config file)|unmarshal auth field")
_REFUSED = re.compile(r"unauthorized|denied|forbidden|credential|status code 40[13]", re.IGNORECASE)
_LASTING = re.compile(r"not found|invalid|certificate|HTTP response to HTTPS|status code 4(?!08|29)", re.IGNORECASE)


class Oras:
    """Failures are BuildErrors with a source's reasons."""

    def __init__(self, field: str, name: str, *, plain_http: bool, docker_config: Path | None = None) -> None:
        """Without `docker_config`, oras uses the logins and credential helpers of Docker's own file."""
        self._field, self._name = field, name
        options = {"plain-http": str(plain_http).lower(), "registry-config": docker_config, "ca-file": ca_bundle()}
        self._options = {name: value for name, value in options.items() if value}

    def run(self, *words: str, watch: Callable[[], None] = lambda: None, feed: Iterable[bytes] = ()) -> bytes:
        with tempfile.TemporaryFile() as output:
            self.run_into(output, words, watch, feed)
            output.seek(0)
            return output.read()

    def run_into(
        self,
        output: IO[bytes],
        words: Sequence[str],
        watch: Callable[[], None] = lambda: None,
        feed: Iterable[bytes] = (),
    ) -> None:
        """`feed` is its input. `watch` is called now and then, and when it has ended. If that raises, it is stopped."""
        with self._started([*words, *self._flags()], output) as process:
            assert process.stdin
            # oras reads nothing if the registry has the blob, or refuses it.
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.writelines(feed)
            while process.returncode is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_WATCH_SECONDS)
                watch()

    @contextmanager
    def reading(self, words: Sequence[str]) -> Iterator[IO[bytes]]:
        """Yields its output. A reader that leaves some of it stops oras, and is told of no failure."""
        with self._started([*words, *self._flags()], subprocess.PIPE) as process:
            assert process.stdout
            yield process.stdout
            if not process.stdout.read(1):
                process.wait()

    def copy_from(self, source: "Oras", reference: str) -> None:
        words = ["cp", reference, self._name, *source._flags("from-"), *self._flags("to-")]
        with self._started(words, subprocess.DEVNULL) as process:
            process.wait()

    def _flags(self, prefix: str = "") -> list[str]:
        return [f"--{prefix}{name}={value}" for name, value in self._options.items()]

    @contextmanager
    def _started(self, words: Sequence[str], output: IO[bytes] | int) -> Iterator[subprocess.Popen[bytes]]:
        """Raises if the block has waited for oras, and it failed."""
        if not (program := find_program("oras")):
            message = "an OCI registry needs `oras` on PATH."
            raise BuildError(Reason.SOURCE_NOT_FOUND, self._field, message, "Install it.")
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen([program, *words], stdin=subprocess.PIPE, stdout=output, stderr=errors) as process,
        ):
            try:
                yield process
                failed = process.returncode
            finally:
                process.kill()
            if failed:
                errors.seek(0)
                raise self._explain(errors.read().decode(errors="replace"))

    def _explain(self, output: str) -> BuildError:
        if _BAD_LOGINS.search(output):  # oras quotes what it could not read.
            message = "the file of logins is not a valid .dockerconfigjson."
            return BuildError(Reason.SOURCE_ACCESS_DENIED, self._field, message, "Create the Secret again.")
        # An upload's address is long, and may be signed. oras' advice names a file of ours.
        said = " ".join(without_secrets(output).split())
        cause = re.sub(r'"https?://[^"]*"| Please check.*', "", said)[:400].rstrip(".")
        message = f"{self._name}: {cause}."
        if _MISMATCH.search(cause):
            return BuildError(Reason.SOURCE_CORRUPT, self._field, message)
        if _REFUSED.search(cause):
            return BuildError(Reason.SOURCE_ACCESS_DENIED, self._field, message, "Check the credentials.")
        remedy = "Check the name, and the proxy and CA settings."
        return BuildError(Reason.SOURCE_NOT_FOUND, self._field, message, remedy, retryable=not _LASTING.search(cause))
