"""What Kubernetes never accepts in a job or a pod. The operator applies these too, before it creates either."""

import math
from collections.abc import Iterator
from itertools import chain, islice

from enginebuild_api.preflight.affinity import affinity_problems
from enginebuild_api.preflight.findings import Finding, Rule
from enginebuild_api.protocol.request import MAX_SPEC_BYTES, env_json
from enginebuild_api.resources import labels
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_api.resources.spec.run import Resources, Run, Toleration, amount_of


def _rule(name: str, field: str, description: str) -> Rule:
    return Rule(name, field, "certain", description, waivable=False)


LABELS = _rule("run-labels", "spec.run.labels", "Labels, annotations, node selectors and the queue's name are valid.")
RESOURCES = _rule("run-resources", "spec.run.resources", "Requests and limits are ones that a container can have.")
TOLERATIONS = _rule("run-tolerations", "spec.run.tolerations", "Each toleration is one that a pod can have.")
AFFINITY = _rule("run-affinity", "spec.run.affinity", "The affinity is one that a pod can have.")
SIZE = _rule("spec-size", "spec", f"As JSON, the spec has at most {MAX_SPEC_BYTES // 1024} KiB: pods carry it.")

_MOST_FINDINGS = 20
_MAX_ANNOTATIONS_BYTES = 256 * 1024
_HUGE_PAGES = "hugepages-"


def check_run_fields(spec: EngineBuildSpec) -> Iterator[Finding]:
    run = spec.run
    if (size := len(env_json(spec).encode())) > MAX_SPEC_BYTES:
        return iter([_too_large(spec, size)])
    findings = chain(
        _labels(run),
        _resources("spec.run.resources", run.resources or Resources()),
        _resources("spec.run.prepareResources", run.prepare_resources or Resources()),
        _shared_memory(run),
        *(_toleration(f"{TOLERATIONS.field}[{index}]", item) for index, item in enumerate(run.tolerations)),
        _affinity(run),
    )
    return islice(findings, _MOST_FINDINGS)


def _too_large(spec: EngineBuildSpec, size: int) -> Finding:
    field, value = "spec", spec.model_dump(mode="json", exclude_defaults=True)
    for _ in range(2):
        name, value = max(value.items(), key=lambda item: len(str(item[1]).encode()))
        field += f".{name}"
    message = f"The spec has {math.ceil(size / 1024)} KiB as JSON, and pods can be given {MAX_SPEC_BYTES // 1024}."
    return SIZE.finding(message, "Shorten this field, which is the largest.", field=field)


def _labels(run: Run) -> Iterator[Finding]:
    for field, pairs in (("spec.run.labels", run.labels), ("spec.run.nodeSelector", run.node_selector)):
        for key, value in pairs.items():
            if not labels.is_key(key):
                yield LABELS.finding(f"{_shown(key)} is not a label's key.", labels.KEY_SYNTAX, field=field)
            elif not labels.is_value(value):
                message = f"{_shown(value)} is not a label's value."
                yield LABELS.finding(message, labels.VALUE_SYNTAX, field=f"{field}.{key}")
    field = "spec.run.annotations"
    for key in run.annotations:
        if not labels.is_key(key.lower()):
            yield LABELS.finding(f"{_shown(key)} is not an annotation's key.", labels.KEY_SYNTAX, field=field)
    if sum(len((key + value).encode()) for key, value in run.annotations.items()) > _MAX_ANNOTATIONS_BYTES:
        yield LABELS.finding("An object's annotations have at most 256 KiB in all.", "Shorten them.", field=field)
    if not labels.is_value(run.queue_name or ""):
        message = "A job names its queue in a label, which holds 63 characters."
        yield LABELS.finding(message, "Use a LocalQueue with a shorter name.", field="spec.run.queueName")


def _resources(field: str, resources: Resources) -> Iterator[Finding]:
    for name in resources.requests | resources.limits:
        if problem := _resource_problem(name, resources.requests.get(name), resources.limits.get(name)):
            yield RESOURCES.finding(*problem, field=field)


def _resource_problem(name: str, request: int | str | None, limit: int | str | None) -> tuple[str, str] | None:
    amounts = [amount_of(quantity) for quantity in (request, limit) if quantity is not None]
    extended, huge = "/" in name and "kubernetes.io/" not in name, name.startswith(_HUGE_PAGES)
    known = "/" in name or huge or name in ("cpu", "memory", "ephemeral-storage")
    if not (known and labels.is_key(name)) or (extended and name.startswith("requests.")):
        fix = "Use cpu, memory, ephemeral-storage, hugepages-SIZE, or a device's name such as rdma/hca."
        return f"{_shown(name)} is not a resource of a container.", fix
    if min(amounts) < 0:
        return f"{name} is negative.", "Give 0 or more."
    if extended and any(amount.denominator > 1 for amount in amounts):
        return f"{name} counts whole devices.", "Give a whole number."
    if huge:
        page = amount_of(name.removeprefix(_HUGE_PAGES))
        if page <= 0 or page.denominator > 1 or any(math.ceil(amount) % page for amount in amounts):
            return f"{name} is not a whole number of pages.", "Name a page size, as in hugepages-2Mi, and a multiple."
    if (extended or huge) and (limit is None or amounts[0] != amounts[-1]):
        return f"{name} cannot be overcommitted.", "Give it under limits alone."
    if amounts[0] > amounts[-1]:
        return f"The request for {name}, {request}, is above its limit, {limit}.", "Lower it, or raise the limit."
    return None


def _shared_memory(run: Run) -> Iterator[Finding]:
    if amount_of(run.shared_memory or 0) < 0:
        yield RESOURCES.finding("The size is negative.", "Give one such as 16Gi.", field="spec.run.sharedMemory")


def _toleration(field: str, toleration: Toleration) -> Iterator[Finding]:
    key, value, exists = toleration.key or "", toleration.value or "", toleration.operator == "Exists"
    for broken, name, message, fix in (
        (key and not labels.is_key(key), "key", f"{_shown(key)} is not a taint's key.", labels.KEY_SYNTAX),
        (not (key or exists), "operator", "Without a key, the operator must be Exists.", "Set it, or give a key."),
        (exists and value, "value", "The operator Exists takes no value.", "Remove it, or use Equal."),
        (not (exists or labels.is_value(value)), "value", f"{value!r} is not a taint's value.", labels.VALUE_SYNTAX),
        (
            toleration.toleration_seconds is not None and toleration.effect != "NoExecute",
            "effect",
            "tolerationSeconds needs the effect NoExecute.",
            "Set that effect, or remove tolerationSeconds.",
        ),
    ):
        if broken:
            yield TOLERATIONS.finding(message, fix, field=f"{field}.{name}")


def _affinity(run: Run) -> Iterator[Finding]:
    for path, problem in affinity_problems(run.affinity) if run.affinity else ():
        yield AFFINITY.finding(f"{problem}.", "See `kubectl explain pod.spec.affinity`.", field=AFFINITY.field + path)


def _shown(text: str) -> str:
    return repr(text[:100])
