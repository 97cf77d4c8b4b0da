"""What the transfer benchmark moves, and the commands with which our pods move it."""

import sys
from functools import cached_property
from pathlib import Path

from benchmarks import harness
from benchmarks.harness import Command
from benchmarks.models import write_llama
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import REQUEST_ENV, BuildRequest
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.workspace.run_folder import RunFolder

_SPEC = {"output": "TensorRTCheckpoint", "parallelism": {"tensor": 2}, "validation": {"skip": True}}


class Files:
    """A model of one weight file, and its checkpoint of two."""

    def __init__(self, work: Path, layers: int, *, tiny: bool) -> None:
        self._work, self._termination_log = work, work / "termination-log"
        self.model = write_llama(work / "model", layers, tiny=tiny)

    @property
    def artifact(self) -> Path:
        assert self._built.artifact
        return self._work / "workspace" / self._built.artifact.path

    def prepare(self, source: dict[str, object], workspace: Path) -> Command:
        return self._pod("prepare", self._request(workspace, model=source))

    def publish(self, target: dict[str, object]) -> Command:
        request = self._request(self._work / "workspace", publish=target)
        RunFolder(request).write_report(self._built)
        return self._pod("publish", request)

    def published_uri(self) -> str:
        """Of the latest run of a `publish` command."""
        artifact = Report.model_validate_json(self._termination_log.read_bytes()).artifact
        assert artifact
        return artifact.uri

    @cached_property
    def _built(self) -> Report:
        request = self._request(self._work / "workspace")
        for command in ("prepare", "launch"):
            harness.timed(self._pod(command, request))
        return RunFolder(request).read_report()

    def _request(self, workspace: Path, **fields: object) -> BuildRequest:
        spec = EngineBuildSpec.model_validate(_SPEC | {"model": {"volume": {"claimName": "models"}}} | fields)
        return local_request(spec, workspace, {"models": self.model})

    def _pod(self, command: str, request: BuildRequest) -> Command:
        variables = [
            f"{REQUEST_ENV}={request.as_env_value()}",
            f"ENGINEBUILD_TERMINATION_LOG={self._termination_log}",
        ]
        return ["env", *variables, sys.executable, "-m", "enginebuild_builder", command]
