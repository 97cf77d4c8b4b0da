"""What spec.publish needs of the rest of the spec."""

from collections.abc import Iterator

from enginebuild_api.preflight.findings import Finding, Rule, setting
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.publish import LATEST_FIELD

LATEST = Rule("publish-latest", LATEST_FIELD, "certain", "A build that moves `latest` is validated.", waivable=False)


def check_publish(spec: EngineBuildSpec) -> Iterator[Finding]:
    if spec.publish and spec.publish.latest and spec.validation.skip:
        yield LATEST.finding(
            "It moves only to a validated artifact, and validation.skip is set.",
            fixes=[setting("validation.skip", None), setting("publish.latest", None)],
        )
