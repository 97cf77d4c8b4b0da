"""The flags of `export deployment` that a build's spec and status can stand in for."""

from typing import Any

from enginebuild_api.resources.results import Artifact
from enginebuild_cli.by_name.artifact import publish_target
from enginebuild_cli.cluster_builds import ClusterBuild
from enginebuild_cli.display import warn
from enginebuild_cli.errors import UnreadableInputError
from enginebuild_cli.serving.placement import Placement
from enginebuild_operator.naming import slug


def placement_of(build: ClusterBuild, artifact: Artifact, given: dict[str, Any]) -> Placement:
    """`given` has the fields that the user set."""
    name = slug(build.metadata.name)[:63].rstrip("-")
    found: dict[str, Any] = {"name": name, "uri": artifact.uri, "namespace": build.metadata.namespace}
    if given.get("uri", artifact.uri) != artifact.uri:
        return Placement(**found | given)
    if given.get("image_volume") and not artifact.image:
        raise UnreadableInputError(
            f"--image-volume: {build.metadata.name} has no status.artifact.image. Publish it as an image."
        )
    if not artifact.uri.startswith("pvc://"):
        target, run = publish_target(build, artifact), build.body["spec"].get("run", {})
        if not (target or given.get("secret")):
            warn(f"spec.publish no longer names the place of {artifact.uri}. If that needs a login, give --secret.")
        found |= {"secret": target.get("secretRef", {}).get("name"), "plain_http": target.get("plainHttp", False)}
        if given.get("image_volume", bool(artifact.image)):
            found["image_volume"] = True
            return Placement(**found | given)
        images = [attempt.inputs.prepare_image for attempt in build.status.attempts if attempt.inputs]
        variables = {"AWS_ENDPOINT_URL": target.get("endpoint"), "AWS_DEFAULT_REGION": target.get("region")}
        found |= {
            "pull_image": images[-1] if images else None,
            "pull_image_secrets": [secret["name"] for secret in run.get("imagePullSecrets", [])],
            "pull_variables": {name: value for name, value in variables.items() if value},
            "service_account": None if given.get("secret", found["secret"]) else run.get("serviceAccountName"),
        }
    return Placement(**found | given)
