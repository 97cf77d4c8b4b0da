"""Copies a stored artifact to where spec.publish says."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.manifest import MANIFEST_NAME, FileEntry, Manifest
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import BuildRequest, credentials_folder
from enginebuild_api.resources.results import Artifact, Metrics, Progress
from enginebuild_api.resources.spec.publish import LATEST, LATEST_FIELD, PUBLISH_FIELD, OciImage, OciTarget, Publish
from enginebuild_api.resources.spec.sources import S3Source
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.system.files import sha256_of
from enginebuild_builder.system.progress import ByteCounter, Show
from enginebuild_builder.system.verify import DamagedError, file_problem, find_problems, read_manifest
from enginebuild_builder.transport.base_image import Base, copy_bases, empty_bases
from enginebuild_builder.transport.oci import push_artifact, push_files
from enginebuild_builder.transport.oci_image import push_image, push_layers
from enginebuild_builder.transport.registry import Repository
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import holding_key


def publish(request: BuildRequest, built: Report, show: Show) -> Report:
    """The report of a success, with the artifact's URI and image set. A failure's still names the stored artifact."""
    started = time.monotonic()
    try:
        assert request.spec.publish
        if not built.artifact:
            raise BuildError(Reason.PUBLISH_FAILED, PUBLISH_FIELD, "the attempt's report names no artifact.")
        artifact = _publish(request, request.spec.publish, built.artifact, show)
        outcome = built.outcome if built.outcome == "Built" else "CacheHit"
        report = built.replace(outcome=outcome, failure=None, artifact=artifact)
    except Exception as error:
        failure = failure_of(error, "publish").replace(reason=Reason.PUBLISH_FAILED)
        report = built.replace(outcome="Failed", failure=failure)
    seconds = round(time.monotonic() - started, 2)
    return report.replace(metrics=built.metrics.merged(Metrics(stage_seconds={"publish": seconds})))


def _publish(request: BuildRequest, target: Publish, stored: Artifact, show: Show) -> Artifact:
    """The files are hashed while they are sent. What makes the copy complete is written only if all of them match."""
    show(Progress(stage="publish", message="Checking the artifact"))
    folder = Path(request.workspace, stored.path)
    with holding_key(request, folder.name, "artifact", "publish", show):
        manifest, path = read_manifest(folder), folder / MANIFEST_NAME
        own = FileEntry(path=MANIFEST_NAME, size=path.stat().st_size, sha256=sha256_of(path))
        counter = ByteCounter(show, "publish", "Uploading", sum(file.size for file in (*manifest.files, own)))
        try:
            _require_undamaged(find_problems(folder, manifest, digest_of=None))
            if target.latest:
                _require_validated(manifest, stored)
            if target.s3:
                return stored.replace(uri=_to_s3(target.s3, folder, manifest, own, counter, target.latest), image=None)
            assert target.oci
            reference = _to_registry(target.oci, folder, manifest, own, counter, target.latest)
            return stored.replace(uri=f"oci://{reference}", image=reference if target.oci.image else None)
        except DamagedError as problem:
            # So that the next attempt does not take the damage for a cache hit.
            for file in folder.rglob("*"):
                Digests.for_request(request).forget(file)
            message = f"the stored artifact is damaged ({problem}). The next attempt rebuilds it."
            raise BuildError(Reason.PUBLISH_FAILED, PUBLISH_FIELD, message, retryable=True) from None


def _require_undamaged(problems: Iterable[str | None]) -> None:
    if problem := next(filter(None, problems), None):
        raise DamagedError(problem)


def _require_validated(manifest: Manifest, stored: Artifact) -> None:
    """A pass of any revision of the gate will do, so that `latest` can go back to an earlier artifact."""
    if manifest.digest != stored.digest:
        problem = f"{stored.path} now holds {manifest.digest}, not {stored.digest}"
    elif manifest.validation.result != "Passed":
        problem = f"the validation of {stored.path} is {manifest.validation.result}"
    else:
        return
    remedy = f"Build it again with validation, or remove {LATEST_FIELD}."
    message = f"it moves only to a validated artifact, and {problem}."
    raise BuildError(Reason.PUBLISH_FAILED, LATEST_FIELD, message, remedy, retryable=False)


def _to_s3(
    target: S3Source, folder: Path, manifest: Manifest, own: FileEntry, counter: ByteCounter, latest: bool
) -> str:
    """The folder is named by the artifact's digest, so an object that is already there has the right contents."""
    from enginebuild_builder.transport.s3 import S3Folder
    from enginebuild_builder.transport.s3_latest import Pointer, move_latest

    name = manifest.digest.removeprefix("sha256:")[:32]
    bucket = S3Folder(PUBLISH_FIELD, target.replace(uri=f"{target.uri.rstrip('/')}/{name}"))
    sizes = {name: entry.size for name, entry in bucket.objects(nested=True).items()}
    # One at a time, because each has many parts in memory and under way.
    for file in manifest.files:
        if sizes.get(file.path) == file.size:
            _require_undamaged([file_problem(folder, file, sha256_of)])
            counter.add(file.size)
        else:
            bucket.upload(folder, file, counter.add)
    bucket.upload(folder, own, counter.add)
    if latest:
        move_latest(S3Folder(PUBLISH_FIELD, target), Pointer(uri=bucket.uri, digest=manifest.digest))
    return bucket.uri


def _to_registry(
    target: OciTarget, folder: Path, manifest: Manifest, own: FileEntry, counter: ByteCounter, latest: bool
) -> str:
    """Returns REPOSITORY@DIGEST."""
    repository, tag = _repository(target, "oci", target.repository), target.tag or folder.name
    if target.image:
        # First, so that a wrong base costs no upload.
        bases = _bases(target, target.image, repository)
        layers = push_layers(repository, folder, manifest.files, own, counter.add)
        digest = push_image(repository, manifest, bases, layers, tag)
    else:
        with ThreadPoolExecutor(1) as pool:
            problems = pool.submit(find_problems, folder, manifest)
            try:
                layers = push_files(repository, folder, [*manifest.files, own], counter.add)
            finally:
                # A registry refuses a damaged file too, but does not say whose fault it is.
                _require_undamaged(problems.result())
        digest = push_artifact(repository, manifest, layers, tag)
    if latest:
        repository.tag(digest, LATEST)
    return f"{repository.name}@{digest}"


def _bases(target: OciTarget, image: OciImage, repository: Repository) -> list[Base]:
    if not image.base_parts:
        return empty_bases()
    name, version = image.base_parts
    return copy_bases(_repository(target, "oci.image.base", name), version, repository)


def _repository(target: OciTarget, field: str, name: str) -> Repository:
    """`plainHttp` holds only for the target's own registry."""
    login = Path(credentials_folder(PUBLISH_FIELD), ".dockerconfigjson")
    return Repository(
        f"{PUBLISH_FIELD}.{field}",
        name,
        plain_http=target.plain_http and name.partition("/")[0] == target.repository.partition("/")[0],
        docker_config=login if login.exists() else None,
    )
