"""An artifact to publish, made without a build."""

import hashlib
import random
from datetime import UTC, datetime

from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_api.protocol.report import Report
from enginebuild_api.resources.build import parse_build
from enginebuild_api.resources.results import Artifact, Resolved, ValidationResult
from enginebuild_builder.pipeline.local import local_request
from enginebuild_builder.pipeline.publish import publish
from tests.support.cli import resource

MIB = 1 << 20
LARGE, SMALL = "rank0.safetensors", "config.json"
# The large one is uploaded in two parts, and downloaded in ten.
SIZES = {LARGE: 9 * MIB + 1, SMALL: 100, "more/empty": 0}


class Stored:
    """An artifact of noise, which no other test has, in a workspace."""

    def __init__(self, workspace, sizes=SIZES):
        self.workspace, self.folder = workspace, workspace / "artifacts/key"
        noise, files = random.Random(workspace.parent.name), []
        (self.folder / "more").mkdir(parents=True)
        for name, size in sizes.items():
            (self.folder / name).write_bytes(data := noise.randbytes(size))
            files.append(FileEntry(path=name, size=size, sha256=hashlib.sha256(data).hexdigest()))
        self.manifest = Manifest(
            output="TensorRTCheckpoint",
            created_at=datetime.now(UTC),
            inputs={},
            resolved=Resolved(),
            tools={},
            files=files,
            validation=ValidationResult(result="Skipped"),
        )
        (self.folder / MANIFEST_NAME).write_text(self.manifest.model_dump_json())
        self.name = self.manifest.digest.removeprefix("sha256:")[:32]

    def revise(self, **changes):
        self.manifest = self.manifest.replace(**changes)
        (self.folder / MANIFEST_NAME).write_text(self.manifest.model_dump_json())

    def publish(self, target, show=lambda _: None):
        request = local_request(parse_build(resource(publish=target)).spec, self.workspace, {})
        artifact = Artifact(
            uri=self.folder.as_uri(),
            path="artifacts/key",
            digest=self.manifest.digest,
            output=self.manifest.output,
            size_bytes=sum(file.size for file in self.manifest.files),
            validated=False,
        )
        return publish(request, Report(run_id=request.run_id, outcome="Built", artifact=artifact), show)
