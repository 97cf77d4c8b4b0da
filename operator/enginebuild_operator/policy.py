"""What the administrator lets a spec ask for. The operator creates pods with its own rights, not the user's."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from enginebuild_api.preflight.run_fields import check_run_fields
from enginebuild_api.resources.build import GROUP
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.publish import OciImage, OciTarget
from enginebuild_api.resources.spec.run import Resources
from enginebuild_api.resources.spec.sources import S3Source, SecretRef
from enginebuild_operator.naming import QUEUE_LABEL
from enginebuild_operator.settings import Settings

# Whatever the policy says: these would get round the count of GPUs, the queue or the operator's own records.
_GPU_RESOURCES = ("nvidia.com/gpu*", "nvidia.com/mig-*")
_RESERVED_ENV = ("ENGINEBUILD_*", "NVIDIA_VISIBLE_DEVICES")
_RESERVED_LABELS = (f"{GROUP}/*", "training.kubeflow.org/*", "batch.kubernetes.io/*", QUEUE_LABEL)

_camel = cache(to_camel)
# From a value and a pattern.
_Match = Callable[[str, str], bool]


def violations(spec: EngineBuildSpec, settings: Settings) -> str | None:
    """Why the spec may not run, if that is so."""
    policy, problems = settings.policy, [*_reserved(spec, settings), *map(str, check_run_fields(spec))]
    for rule, field, value in _requests(spec, settings):
        patterns = getattr(policy, rule)
        if not allows(patterns, value, _MATCHERS.get(rule, fnmatchcase)):
            problem = (
                "required, even for Amazon" if rule == "s3_endpoints" and not value else f"{value!r} is not allowed"
            )
            problems.append(f"{field}: {problem}. The chart's policy.{to_camel(rule)} is {patterns}.")
    if spec.model.trust_remote_code and not policy.remote_code:
        problems.append("spec.model.trustRemoteCode: not allowed, because the chart's policy.remoteCode is false.")
    if 0 < policy.max_gpus < spec.gpus:
        problems.append(f"spec.parallelism: {spec.gpus} GPUs, and the chart's policy.maxGpus is {policy.max_gpus}.")
    return " ".join(problems) or None


def allows(patterns: Sequence[str], value: str, match: _Match = fnmatchcase) -> bool:
    refusing = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    # No value may stand for any, the refused ones too: a toleration without a key, or an endpoint left to a Secret.
    if _matches(refusing, value, match) or (refusing and not value):
        return False
    return _matches((pattern for pattern in patterns if not pattern.startswith("!")), value, match)


def _matches(patterns: Iterable[str], value: str, match: _Match = fnmatchcase) -> bool:
    return any(match(value, pattern) for pattern in patterns)


def _match_endpoint(endpoint: str, pattern: str) -> bool:
    def origin(url: str) -> str:
        scheme, slashes, host = url.lower().rstrip("/").rpartition("://")
        return scheme + slashes + _plain_host(host, "80" if scheme == "http" else "443")

    # A client ends the host at any of these, so what follows must not satisfy a pattern.
    return fnmatchcase(origin(re.split(r"[?#\\]", endpoint)[0]), origin(pattern))


def _match_repository(repository: str, pattern: str) -> bool:
    (host, _, path), (hosts, _, paths) = repository.partition("/"), pattern.partition("/")
    return fnmatchcase(_plain_host(host, "443"), _plain_host(hosts, "443")) and fnmatchcase(path, paths or "*")


def _plain_host(address: str, default_port: str) -> str:
    """One spelling for each server."""
    return re.sub(r"\.(?=:|$)", "", address.lower()).removesuffix(f":{default_port}")


_MATCHERS: dict[str, _Match] = {"s3_endpoints": _match_endpoint, "registries": _match_repository}


def _requests(spec: EngineBuildSpec, settings: Settings) -> Iterator[tuple[str, str, str]]:
    """Each name that the spec uses, after the policy's list for it and its field. The chart's own are allowed."""
    run, builder = spec.run, settings.builder
    for rule, field, value, defaults in (
        ("images", "spec.run.image", run.image, (builder.cpu_image, builder.gpu_image)),
        ("service_accounts", "spec.run.serviceAccountName", run.service_account_name, ()),
        ("priority_classes", "spec.run.priorityClassName", run.priority_class_name, ()),
        ("runtime_classes", "spec.run.runtimeClassName", run.runtime_class_name, ()),
        ("queues", "spec.run.queueName", run.queue_name, (builder.queue_name,)),
        *(("claims", field, claim, (settings.workspace.claim_name,)) for field, claim in claims(spec).items()),
    ):
        if value and value not in defaults:
            yield rule, field, value
    yield from (("env", "spec.run.env", variable.name) for variable in run.env)
    yield from (("tolerations", "spec.run.tolerations", toleration.key or "") for toleration in run.tolerations)
    yield from (("labels", "spec.run.labels", key) for key in run.labels)
    yield from (("annotations", "spec.run.annotations", key) for key in run.annotations)
    yield from (("resources", field, name) for field, name in _resource_names(spec))
    for field, part in _parts("spec", spec):
        if isinstance(part, SecretRef):
            yield "secrets", field, part.name
        elif isinstance(part, S3Source):
            yield "s3_endpoints", f"{field}.endpoint", part.endpoint or ""
        elif isinstance(part, OciTarget):
            yield "registries", f"{field}.repository", part.repository
        elif isinstance(part, OciImage) and part.base and part.base_parts:
            # The publish pod calls that registry, and whatever serves the model may run the image.
            yield "registries", f"{field}.base", part.base_parts[0]
            yield "images", f"{field}.base", part.base


def claims(spec: EngineBuildSpec) -> dict[str, str]:
    """The claims that the spec names, by field."""
    found = {f"{field}.volume.claimName": s.volume.claim_name for field, s in spec.sources().items() if s.volume}
    return ({"spec.workspace.claimName": spec.workspace.claim_name} if spec.workspace.claim_name else {}) | found


def _reserved(spec: EngineBuildSpec, settings: Settings) -> Iterator[str]:
    gpus = (*_GPU_RESOURCES, *(profile.resource_name for profile in settings.gpu.profiles.values()))
    for field, name in _resource_names(spec):
        if _matches(gpus, name):
            yield f"{field}: remove {name}. The operator requests one GPU for each rank of spec.parallelism."
    for field, reserved, names in (
        ("spec.run.env", _RESERVED_ENV, [variable.name for variable in spec.run.env]),
        ("spec.run.labels", _RESERVED_LABELS, list(spec.run.labels)),
    ):
        yield from (f"{field}: remove {name}, which is set for you." for name in names if _matches(reserved, name))


def _resource_names(spec: EngineBuildSpec) -> Iterator[tuple[str, str]]:
    for field, part in _parts("spec.run", spec.run):
        if isinstance(part, Resources):
            yield from ((field, name) for name in part.requests | part.limits)


def _parts(field: str, value: object) -> Iterator[tuple[str, BaseModel]]:
    """Every object within the value, so that a field of a later release cannot escape the policy."""
    if isinstance(value, BaseModel):
        yield field, value
        for name, child in vars(value).items():
            if child and isinstance(child, BaseModel | list):
                yield from _parts(f"{field}.{_camel(name)}", child)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _parts(f"{field}[{index}]", item)
