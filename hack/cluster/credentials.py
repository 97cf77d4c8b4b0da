"""The cluster's certificates and kubeconfigs, made offline by kubeadm."""

import json
from collections.abc import Mapping

from hack.cluster import tools
from hack.cluster.components import CONFIG, PKI, VERSION, kubeconfig
from hack.cluster.network import ADDRESS, API_PORT, SERVICES
from hack.cluster.shell import run


def write_credentials(identities: Mapping[str, tuple[str, ...]]) -> None:
    """Writes a new authority, and a kubeconfig under each name for its user and groups."""
    kubeadm = tools.conda_prefix("cluster") / "bin/kubeadm"
    documents = [
        {
            "kind": "InitConfiguration",
            "localAPIEndpoint": {"advertiseAddress": ADDRESS, "bindPort": API_PORT},
            "nodeRegistration": {"name": "control-plane", "criSocket": "unix:///run/containerd.sock"},
        },
        {
            "kind": "ClusterConfiguration",
            "kubernetesVersion": VERSION,
            "certificatesDir": str(PKI),
            "encryptionAlgorithm": "ECDSA-P256",
            "networking": {"serviceSubnet": SERVICES},
        },
    ]
    config = CONFIG / "kubeadm.yaml"
    config.write_text("\n---\n".join(json.dumps({"apiVersion": "kubeadm.k8s.io/v1beta4", **d}) for d in documents))
    run(kubeadm, "init", "phase", "certs", "all", f"--config={config}")
    for name, (user, *groups) in identities.items():
        options = [f"--config={config}", f"--client-name={user}", *(f"--org={group}" for group in groups)]
        kubeconfig(name).write_text(run(kubeadm, "kubeconfig", "user", *options))
        kubeconfig(name).chmod(0o600)
