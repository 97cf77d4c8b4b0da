"""What the cluster lacks for a build, said before its pods would find out."""

from enginebuild_api.errors import Reason
from enginebuild_api.resources.spec import EngineBuildSpec
from enginebuild_operator.children import Surroundings
from enginebuild_operator.outcomes import Ending
from enginebuild_operator.policy import claims

_MANY_NODES = {"ReadWriteMany"}
MANY_READERS = {"ReadWriteMany", "ReadOnlyMany"}


def claim_that_cannot_span(spec: EngineBuildSpec, found: Surroundings) -> Ending | None:
    """A claim's access modes never change, so there is nothing to wait for. `spec` has its defaults filled in."""
    pods, run = spec.ranks // spec.ranks_per_pod, spec.run
    one_node = "kubernetes.io/hostname" in run.node_selector or bool(run.affinity and run.affinity.pod_affinity)
    for field, claim in claims(spec).items():
        modes = found.access_modes.get(claim)
        needed = _MANY_NODES if claim == spec.workspace.claim_name else MANY_READERS
        if pods > 1 and modes and not needed & set(modes) and not (one_node and "ReadWriteOnce" in modes):
            return Ending(
                Reason.INVALID_SPEC,
                f"{field}: claim {claim} is {', '.join(modes)}, so it cannot span the nodes of {pods} pods. Use a "
                f"{' or '.join(sorted(needed))} claim, raise spec.gpu.perNode to {spec.ranks}, or keep the pods on one "
                "node with spec.run.affinity.podAffinity.",
            )
    return None


def what_is_missing(spec: EngineBuildSpec, found: Surroundings) -> str:
    """Sentences to follow the message of a build that waits. These things may yet arrive."""
    notes = [
        f" {field}: this namespace has no PersistentVolumeClaim {claim}. Create it, or name another."
        for field, claim in claims(spec).items()
        if claim in found.missing_claims
    ]
    notes += [
        f" {field}: claim {claim} is bound to a volume that no node with {spec.gpu.product} can mount. Unless an "
        "autoscaler adds one that can, the build ends at its start timeout. Name a claim that those nodes reach."
        for field, claim in claims(spec).items()
        if claim in found.stranded_claims
    ]
    if found.unmatched_selector:
        notes.append(
            f" spec.gpu.product: no node has {spec.gpu.product} ({found.unmatched_selector}). "
            "Unless an autoscaler adds one, the build ends at its start timeout."
        )
    return "".join(notes)
