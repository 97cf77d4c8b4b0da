"""What an attempt inherits of the image of the one before, so that it resumes only what the same image made.

Where prepare cannot learn an image's digest, it keys the results by a scope: the run that began them. Later attempts
of an unfinished build share that scope for as long as their launchers' nodes report the same image ID.
"""

from enginebuild_api.resources.conditions import SUCCEEDED
from enginebuild_api.resources.status import AttemptInputs, EngineBuildStatus


def in_earlier_scope(inputs: AttemptInputs, status: EngineBuildStatus) -> AttemptInputs:
    """A finished artifact would be a cache hit, with no launcher to show that the tag still means the same."""
    last = status.attempts[-1] if status.attempts else None
    if not (last and last.inputs) or last.reason in SUCCEEDED or last.inputs.stage_image != inputs.stage_image:
        return inputs
    scope = status.resolved.image_scope if status.resolved and status.resolved.image else last.inputs.image_scope
    return inputs.replace(image_scope=scope, image_id=last.inputs.image_id if scope else None)


def without_scope(status: EngineBuildStatus) -> EngineBuildStatus:
    """So that the next attempt resumes nothing that depends on the image."""
    *earlier, last = status.attempts
    assert last.inputs
    assert status.resolved
    inputs = last.inputs.replace(resolved_image=None, resolved_version=None, image_scope=None, image_id=None)
    resolved = status.resolved.replace(image=None, image_scope=None)
    return status.replace(attempts=[*earlier, last.replace(inputs=inputs)], resolved=resolved)
