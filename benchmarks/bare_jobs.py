"""The least that a Job and an MPIJob can be. Neither mounts a claim, and both use the builder's image."""

from hack.cluster.cluster import Json

_ALL_REDUCE = "from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2"
_SSH_PORT = 2222


def bare_job(metadata: Json, image: str) -> Json:
    template = _template(image, ["true"])
    template["spec"]["restartPolicy"] = "Never"
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}}


def bare_mpi_job(metadata: Json, image: str) -> Json:
    """One all-reduce over two workers, with the transports that the builder uses, which start quickest."""
    mpirun = ["mpirun", "-n", "2", "--bind-to", "none", "--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
    hosts = ["--hostfile", "/etc/mpi/hostfile", "--prtemca", "prte_keep_fqdn_hostnames", "1"]
    launcher = _template(image, [*mpirun, *hosts, "python3", "-c", _ALL_REDUCE])
    probe = {"tcpSocket": {"port": _SSH_PORT}, "periodSeconds": 1, "failureThreshold": 120}
    worker = _template(image, ["/usr/sbin/sshd", "-De", "-f", "/etc/enginebuild/sshd_config"], startupProbe=probe)
    return {
        "apiVersion": "kubeflow.org/v2beta1",
        "kind": "MPIJob",
        "metadata": metadata,
        "spec": {
            "launcherCreationPolicy": "WaitForWorkersReady",
            "sshAuthMountPath": "/home/enginebuild/.ssh",
            "runPolicy": {"cleanPodPolicy": "Running"},
            "mpiReplicaSpecs": {
                "Launcher": {"replicas": 1, "template": launcher},
                "Worker": {"replicas": 2, "template": worker},
            },
        },
    }


def _template(image: str, command: list[str], **more: Json) -> Json:
    restricted = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {
        "spec": {
            "containers": [{"name": "main", "image": image, "command": command, "securityContext": restricted, **more}],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": 0,
        }
    }
