"""Prepare's answer while spec.refresh.pin names an earlier artifact."""

from pathlib import Path

from enginebuild_api.errors import BuildError, Reason
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_builder.system.progress import Show
from enginebuild_builder.system.verify import NoManifestError, find_problems, read_manifest
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import holding_key
from enginebuild_builder.workspace.store import describe

_FIELD = "spec.refresh.pin"


def find_pinned(request: BuildRequest, show: Show) -> Report:
    """With the validation that it passed then. No source is read, since they have moved on."""
    if not (past := request.pinned):
        message = "only a build on a cluster has a history to go back in."
        raise BuildError(Reason.INVALID_SPEC, _FIELD, message, "Remove it.")
    folder = Path(request.workspace, past.path)
    with holding_key(request, folder.name, "artifact", "prepare", show):
        try:
            manifest = read_manifest(folder)
        except NoManifestError:
            raise _lost(f"the workspace no longer has {past.path}") from None
        if manifest.digest != past.digest:
            raise _lost(f"{past.path} holds another artifact now")
        if problems := find_problems(folder, manifest, Digests.for_request(request).of):
            raise _lost(f"{past.path} is damaged ({problems[0]})")
    validated = manifest.validation.result == "Passed"
    if not (validated or request.spec.validation.skip):
        raise _lost("that artifact was never validated")
    return Report(
        run_id=request.run_id,
        outcome="CacheHit",
        resolved=manifest.resolved.replace(revision=past.revision),
        warnings=[f"{_FIELD}: the build stays at an earlier artifact, and does not follow its sources or its spec."],
        validation=manifest.validation,
        artifact=describe(request, past.path, manifest).replace(validated=validated),
    )


def _lost(problem: str) -> BuildError:
    return BuildError(Reason.INVALID_SPEC, _FIELD, f"{problem}.", "Pin another of status.history, or remove it.")
