"""What a published image has below the artifact's layers, for each platform."""

import json
from dataclasses import dataclass, field

from enginebuild_api.errors import BuildError, Reason
from enginebuild_builder.transport.registry import Json, Repository

ARCHITECTURES = ("amd64", "arm64")
# An entrypoint is left out, because KServe passes `sh -c` as the container's arguments.
_KEPT_SETTINGS = ("Env", "User")
_OCI_LAYER_TYPES = {
    "application/vnd.docker.image.rootfs.diff.tar": "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.docker.image.rootfs.diff.tar.gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
}
_REMEDY = "Name a Linux image with a shell, such as your registry's copy of BusyBox."


@dataclass(frozen=True)
class Base:
    platform: Json
    layers: list[Json] = field(default_factory=list)
    diff_ids: list[str] = field(default_factory=list)
    settings: Json = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


def empty_bases() -> list[Base]:
    return [Base({"architecture": architecture, "os": "linux"}) for architecture in ARCHITECTURES]


def copy_bases(source: Repository, version: str, target: Repository) -> list[Base]:
    """Copies the layers of an image's amd64 and arm64 forms, as far as it has them, to `target`."""
    try:
        top = json.loads(source.oras.run("manifest", "fetch", "--descriptor", source.name + version))["digest"]
        entries = source.manifest(f"@{top}").get("manifests", [{"digest": top}])
        digests = [entry["digest"] for entry in entries if "platform" not in entry or _is_wanted(entry["platform"])]
        bases = {digest: base for digest in digests if (base := _read(source, digest))}
    except (AttributeError, LookupError, TypeError, ValueError):
        message = f"{source.name}{version} is not a container image."
        raise BuildError(Reason.INVALID_SPEC, source.field, message, _REMEDY) from None
    if not bases:
        message = f"{source.name}{version} is not an image for Linux on {' or '.join(ARCHITECTURES)}."
        raise BuildError(Reason.INVALID_SPEC, source.field, message, _REMEDY)
    for digest in bases:
        target.copy_from(source, digest)
    return list(bases.values())


def _is_wanted(platform: Json) -> bool:
    return platform.get("os") == "linux" and platform.get("architecture") in ARCHITECTURES


def _read(source: Repository, digest: str) -> Base | None:
    manifest = source.manifest(f"@{digest}")
    config = json.loads(source.blob(manifest["config"]["digest"]))
    if not _is_wanted(config):
        return None
    return Base(
        platform={name: config[name] for name in ("architecture", "os", "variant") if config.get(name)},
        layers=[_layer(descriptor) for descriptor in manifest["layers"]],
        diff_ids=config["rootfs"]["diff_ids"],
        settings={name: value for name in _KEPT_SETTINGS if (value := (config.get("config") or {}).get(name))},
        annotations={"org.opencontainers.image.base.digest": digest},
    )


def _layer(descriptor: Json) -> Json:
    media_type = _OCI_LAYER_TYPES.get(descriptor["mediaType"], descriptor["mediaType"])
    return {"mediaType": media_type, "digest": descriptor["digest"], "size": descriptor["size"]}
