"""The six transfers, each as we do it and as its peer does."""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Command, Sample, Trial
from benchmarks.transfer_files import Files
from enginebuild_api.protocol.request import SOURCES_FOLDER
from enginebuild_builder.system.files import files_under
from hack.servers.hub import hub_server
from hack.servers.registry import Registry, login, registry_server
from hack.servers.s3 import S3Server, s3_server

_REPO = "bench/llama"
_SNAPSHOT_DOWNLOAD = "import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], local_dir=sys.argv[2])"
# For speed. None of them touches its checks.
RCLONE_DOWNLOAD = ("--multi-thread-streams=2", "--multi-thread-chunk-size=128M", "--multi-thread-write-buffer-size=1M")
RCLONE_UPLOAD = ("--s3-chunk-size=32M",)


@dataclass(frozen=True)
class Side:
    trial: Trial
    # A folder with what the latest trial moved.
    copy: Callable[[], Path]


@dataclass(frozen=True)
class Contest:
    original: Path
    ours: Side
    peer: Side


class Cases:
    def __init__(self, files: Files, work: Path, stack: ExitStack) -> None:
        """A server is started by its first case, and stopped by `stack`."""
        self._files, self._work, self._stack = files, work, stack
        # Both sides write here, so that each begins with the same free memory and disk.
        self._output = work / "output"

    def hub_download(self) -> Contest:
        hub = self._stack.enter_context(hub_server({_REPO: self._files.model}))
        hub.commit(_REPO)  # It hashes the model now, and not during a trial.
        env = _with({"HF_ENDPOINT": hub.url, "HF_HOME": f"{self._work}/hf", "HF_HUB_DISABLE_TELEMETRY": "1"})
        peer = self._peer_fetch([*env, sys.executable, "-c", _SNAPSHOT_DOWNLOAD, _REPO])
        return Contest(self._files.model, self._our_download({"huggingFace": {"repo": _REPO}}, env), peer)

    def oci_publish(self) -> Contest:
        def side(command: Command) -> Side:
            return Side(harness.writing(self._registry.storage, command), lambda: self._fetched(self._oras_pull()))

        # oras names each layer by its path from the current folder.
        artifact = self._files.artifact
        push = ["env", f"--chdir={artifact}", *self._oras("push"), *files_under(artifact)]
        return Contest(artifact, side(self._our_oci_publish()), side(push))

    def oci_pull(self) -> Contest:
        harness.timed(self._our_oci_publish())
        ours = self._our_pull(f"oci://{self._repository}:v1", self._logged_in)
        return Contest(self._files.artifact, ours, self._peer_fetch(self._oras_pull()))

    def s3_download(self) -> Contest:
        # As other programs leave objects. With the MD5 that rclone adds, it would have that to check too.
        self._s3.rclone("copy", "--s3-disable-checksum", *RCLONE_UPLOAD, self._files.model, "s3:models")
        ours = self._our_download({"s3": {"uri": "s3://models"}}, _with(self._s3.environment))
        return Contest(self._files.model, ours, self._peer_fetch(self._rclone_fetch("s3://models")))

    def s3_publish(self) -> Contest:
        (primer := self._work / "primer").write_bytes(bytes(1 << 20))

        def side(bucket: str, command: Command, uri: Callable[[], str]) -> Side:
            def trial() -> Sample:
                # SeaweedFS frees the space of a whole bucket at once, and that of an object only much later.
                self._s3.rclone("mkdir", f"s3:{bucket}")
                self._s3.rclone("purge", f"s3:{bucket}")
                # The first object of some size waits until the bucket has volumes, for 15 s in a new server.
                self._s3.rclone("copy", primer, f"s3:{bucket}")
                return harness.writing(self._output, command)()

            return Side(trial, lambda: self._fetched(self._rclone_fetch(uri())))

        ours = side("ours", self._our_s3_publish(), self._files.published_uri)
        push = [*self._rclone_copy(), *RCLONE_UPLOAD, self._files.artifact, "s3:peer/artifact"]
        return Contest(self._files.artifact, ours, side("peer", push, lambda: "s3://peer/artifact"))

    def s3_pull(self) -> Contest:
        self._s3.rclone("mkdir", "s3:ours")
        harness.timed(self._our_s3_publish())
        uri = self._files.published_uri()
        ours = self._our_pull(uri, _with(self._s3.environment))
        return Contest(self._files.artifact, ours, self._peer_fetch(self._rclone_fetch(uri)))

    @cached_property
    def _s3(self) -> S3Server:
        (folder := self._work / "s3").mkdir()
        return self._stack.enter_context(s3_server(folder))

    @cached_property
    def _registry(self) -> Registry:
        (folder := self._work / "registry").mkdir()
        return self._stack.enter_context(registry_server(folder))

    @property
    def _repository(self) -> str:
        return f"{self._registry.host}/{_REPO}"

    @cached_property
    def _logged_in(self) -> Command:
        return _with(login(self._work, self._registry.host))

    def _our_download(self, source: dict[str, object], env: Command) -> Side:
        trial = harness.writing(self._output, [*env, *self._files.prepare(source, self._output)])
        return Side(trial, lambda: next((self._output / SOURCES_FOLDER).iterdir()))

    def _our_s3_publish(self) -> Command:
        return [*_with(self._s3.environment), *self._files.publish({"s3": {"uri": "s3://ours"}})]

    def _our_oci_publish(self) -> Command:
        target = {"repository": self._repository, "tag": "v1", "plainHttp": True}
        return [*self._logged_in, *self._files.publish({"oci": target})]

    def _our_pull(self, uri: str, env: Command) -> Side:
        command = [*env, "enginebuild", "pull", "--plain-http", uri, self._output]
        return Side(harness.writing(self._output, command), lambda: self._output)

    def _peer_fetch(self, command: Command) -> Side:
        """The folder is added as the command's last argument. Its files are then synced, as ours are."""
        sync: Command = ["find", self._output, "-exec", "sync", "{}", "+"]
        return Side(harness.writing(self._output, [*command, self._output], sync), lambda: self._output)

    def _fetched(self, command: Command) -> Path:
        harness.writing(self._output, [*command, self._output])()
        return self._output

    def _oras(self, action: str) -> Command:
        return [*self._logged_in, "oras", action, "--plain-http", f"{self._repository}:v1"]

    def _oras_pull(self) -> Command:
        return [*self._oras("pull"), "--output"]

    def _rclone_fetch(self, uri: str) -> Command:
        return [*self._rclone_copy(), *RCLONE_DOWNLOAD, uri.replace("://", ":")]

    def _rclone_copy(self) -> Command:
        # Without the caller's AWS_ variables, some of which rclone refuses.
        return ["env", "--ignore-environment", *self._s3.rclone_command, "copy", "--no-check-dest"]


def _with(variables: Mapping[str, str]) -> Command:
    return ["env", *(f"{name}={value}" for name, value in variables.items())]
