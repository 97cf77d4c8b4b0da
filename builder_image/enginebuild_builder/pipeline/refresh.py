"""A look-up: have the sources changed since an attempt read them, and has the writing ended?"""

from pathlib import Path

from enginebuild_api.hashing import key_of
from enginebuild_api.protocol.job import JOB_NAME, Job
from enginebuild_api.protocol.refresh import LookUp, Sighting
from enginebuild_api.protocol.report import Report
from enginebuild_api.protocol.request import BuildRequest
from enginebuild_api.resources.spec import MODEL
from enginebuild_builder.inputs.changes import Changes
from enginebuild_builder.inputs.sources import Sources
from enginebuild_builder.pipeline.failures import failure_of
from enginebuild_builder.pipeline.prepare import open_weights, open_workspace
from enginebuild_builder.system.files import read_record
from enginebuild_builder.system.progress import Show
from enginebuild_builder.workspace.locks import holding_run
from enginebuild_builder.workspace.run_folder import RunFolder

_UNCHANGED = Sighting(result="Unchanged", message="The files that the build reads are the same.")
_NAMES_SHOWN, _NAME_LENGTH = 3, 100


def look_up(request: BuildRequest, show: Show) -> Report:
    assert request.look_up
    try:
        open_workspace(request)
        with holding_run(request):
            sighting = _look(Sources(request, show), request.look_up)
    except Exception as error:
        return Report(run_id=request.run_id, outcome="Failed", failure=failure_of(error, "refresh"))
    return Report(run_id=request.run_id, outcome="Prepared", sighting=sighting)


def _look(sources: Sources, asked: LookUp) -> Sighting:
    spec, attempt = sources.request.spec, RunFolder(sources.request.replace(run_id=asked.run_id))
    for field in spec.sources():
        if field != MODEL or spec.model.config is None:
            sources.open(field)
    if (listed := attempt.read_listings()) == sources.versions:
        return _UNCHANGED
    job = read_record(Job, Path(attempt.path, JOB_NAME))
    changes = Changes(sources, open_weights(sources)[1], listed, job.inputs if job else {})
    if touched := changes.touched:
        changes.require_whole()
        seen = key_of(
            {field: {name: sources.versions[field].get(name) for name in touched[field]} for field in touched}
        )
        said = " ".join(f"{field}: {_some(names)} changed." for field, names in list(touched.items())[:_NAMES_SHOWN])
        if seen != asked.seen and any(map(changes.is_partial, touched)):
            return Sighting(result="Incomplete", message=f"{said} Other weight files have not yet.", seen=seen)
        if seen != asked.seen and not asked.asked:
            return Sighting(result="Settling", message=f"{said} Waiting to see that the writing has ended.", seen=seen)
        if changes.differing():
            return Sighting(result="Changed", message=said)
    # So that files with new times and old contents are read only this once.
    attempt.write_listings(sources.versions)
    return _UNCHANGED


def _some(names: list[str]) -> str:
    shown = ", ".join(ascii(name)[1:-1][:_NAME_LENGTH] for name in names[:_NAMES_SHOWN])
    return shown + f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
