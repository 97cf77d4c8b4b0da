"""The programs that make up the cluster, as data: a command line and the files that it reads."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from hack.cluster import tools
from hack.cluster.network import ADDRESS, API_PORT, BRIDGE, PODS, REGISTRY, SERVICES
from hack.cluster.nodes import FIRST_NODE, GPU_LABEL, GPU_PRODUCT, GPU_RESOURCE, NODES, Node
from hack.cluster.shell import CACHE, STATE

VERSION = "v1.34.3"
PKI = STATE / "pki"
CONFIG = STATE / "config"
REGISTRY_DATA = CACHE / "registry"
SANDBOX_IMAGE = f"{REGISTRY}/sandbox:latest"
ETCD = "http://127.0.0.1:2379"


@dataclass(frozen=True)
class Component:
    name: str
    argv: list[str]
    # By path under CONFIG. JSON serves wherever YAML is expected.
    files: dict[str, str] = field(default_factory=dict)
    # The user, then its groups, of the kubeconfig that it needs.
    identity: tuple[str, ...] = ()
    # Applied once the API server answers.
    manifests: str | None = None
    # Whether it starts with the cluster, or only on request.
    at_start: bool = True


def kubeconfig(name: str) -> Path:
    return CONFIG / f"{name}.kubeconfig"


def _control_plane() -> list[Component]:
    etcd = [
        "etcd",
        # In memory: the cluster does not outlive its processes, and a busy disk would stall it.
        "--data-dir=/run/etcd",
        f"--listen-client-urls={ETCD}",
        f"--advertise-client-urls={ETCD}",
    ]
    api_server = [
        "kube-apiserver",
        f"--etcd-servers={ETCD}",
        f"--advertise-address={ADDRESS}",
        f"--secure-port={API_PORT}",
        f"--service-cluster-ip-range={SERVICES}",
        "--authorization-mode=Node,RBAC",
        "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
        # The policy is for a test that assigns uids to pods as OpenShift does.
        "--feature-gates=ImageVolume=true,MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        f"--client-ca-file={PKI}/ca.crt",
        f"--tls-cert-file={PKI}/apiserver.crt",
        f"--tls-private-key-file={PKI}/apiserver.key",
        f"--kubelet-client-certificate={PKI}/apiserver-kubelet-client.crt",
        f"--kubelet-client-key={PKI}/apiserver-kubelet-client.key",
        "--kubelet-preferred-address-types=InternalIP",
        f"--service-account-key-file={PKI}/sa.pub",
        f"--service-account-signing-key-file={PKI}/sa.key",
        "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
    ]
    alone = ["--leader-elect=false", "--secure-port=0"]
    controller_manager = [
        "kube-controller-manager",
        f"--kubeconfig={kubeconfig('controller-manager')}",
        *alone,
        "--use-service-account-credentials",
        f"--service-account-private-key-file={PKI}/sa.key",
        f"--root-ca-file={PKI}/ca.crt",
        "--flex-volume-plugin-dir=/run/volume-plugins",
        # A claim made just before its volume would wait 15 s.
        "--pvclaimbinder-sync-period=2s",
    ]
    scheduler = ["kube-scheduler", f"--kubeconfig={kubeconfig('scheduler')}", *alone]
    return [
        Component("etcd", etcd),
        Component("api-server", api_server),
        Component("controller-manager", controller_manager, identity=("system:kube-controller-manager",)),
        Component("scheduler", scheduler, identity=("system:kube-scheduler",)),
    ]


def _services() -> list[Component]:
    proxy = [
        "kube-proxy",
        f"--kubeconfig={kubeconfig('proxy')}",
        f"--hostname-override={FIRST_NODE.name}",
        f"--cluster-cidr={PODS}",
        "--oom-score-adj=0",
        # These would write settings of the whole machine.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    ]
    corefile = f"""cluster.local:53 in-addr.arpa:53 {{
    errors
    kubernetes {{
        kubeconfig {kubeconfig("dns")}
    }}
}}
.:53 {{
    # There is no upstream, so other names fail at once.
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""
    registry = {
        "version": "0.1",
        "log": {"level": "warn", "accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(REGISTRY_DATA)}},
        "http": {"addr": REGISTRY},
    }
    return [
        Component("proxy", proxy, identity=("system:kube-proxy",)),
        Component("dns", ["coredns", "-conf", f"{CONFIG}/Corefile"], {"Corefile": corefile}, ("dns", "system:masters")),
        Component(
            "registry", ["docker-registry", "serve", f"{CONFIG}/registry.yaml"], {"registry.yaml": json.dumps(registry)}
        ),
    ]


def _containerd(node: Node) -> Component:
    name = node.containerd
    config = f"""version = 3
root = "{CACHE / f"{name}-{tools.CONTAINERD_VERSION}"}"
state = "/run/{node.name}/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]

[grpc]
address = "{node.socket}"

# The nodes would share its socket.
[plugins."io.containerd.nri.v1.nri"]
disable = true

[plugins."io.containerd.cri.v1.images"]
pinned_images.sandbox = "{SANDBOX_IMAGE}"
registry.config_path = "{CONFIG}/registries"

[plugins."io.containerd.cri.v1.runtime"]
# Root may lack CAP_SYS_RESOURCE, and AppArmor's profiles belong to the whole machine.
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dirs = ["{tools.conda_prefix("cluster")}/lib/cni"], conf_dir = "{CONFIG / node.name}" }}
"""
    addresses = {"subnet": PODS, "rangeStart": f"10.77.{node.number}.1", "rangeEnd": f"10.77.{node.number}.254"}
    ipam = {
        "type": "host-local",
        "dataDir": f"/run/{node.name}/addresses",
        "ranges": [[{**addresses, "gateway": ADDRESS}]],
        "routes": [{"dst": SERVICES}],
    }
    bridge = {"type": "bridge", "bridge": BRIDGE, "hairpinMode": True, "ipam": ipam}
    pod_network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    files = {
        f"{name}.toml": config,
        f"{node.name}/pods.conflist": json.dumps(pod_network),
        f"registries/{REGISTRY}/hosts.toml": f'server = "http://{REGISTRY}"\n',
    }
    return Component(name, ["containerd", f"--config={CONFIG / name}.toml"], files, at_start=node == FIRST_NODE)


def _kubelet(node: Node) -> Component:
    name = node.kubelet
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": f"{PKI}/ca.crt"}},
        "containerRuntimeEndpoint": f"unix://{node.socket}",
        "port": 10249 + node.number,
        "healthzPort": 0,
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{node.name}",
        "featureGates": {"ImageVolume": True},
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "maxOpenFiles": 20000,
        # The disk is the machine's, and may be nearly full of other things.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "1%", "imagefs.available": "1%"},
        "volumePluginDir": "/run/volume-plugins",
        "podLogsDir": f"/var/log/{node.name}",
    }
    argv = [
        "kubelet",
        f"--config={CONFIG / name}.yaml",
        f"--kubeconfig={kubeconfig(name)}",
        f"--root-dir=/var/lib/{node.name}",
        f"--cert-dir=/var/lib/{node.name}/pki",
        f"--hostname-override={node.name}",
        f"--node-ip={ADDRESS}",
    ]
    if node.gpus:
        argv += [
            f"--node-labels={GPU_LABEL}={GPU_PRODUCT}",
            f"--register-with-taints={GPU_RESOURCE}=present:NoSchedule",
        ]
    identity = (f"system:node:{node.name}", "system:nodes")
    return Component(name, argv, {f"{name}.yaml": json.dumps(config)}, identity, at_start=node == FIRST_NODE)


def _mpi_operator() -> Component:
    """The released controller, as a process with the rights of its own service account."""
    name = "mpi-operator"
    folder = tools.go_program(
        "github.com/kubeflow/mpi-operator", "v0.8.0", f"cmd/{name}", "manifests/overlays/standalone"
    )
    return Component(
        name,
        [str(folder / name), f"--kubeConfig={kubeconfig(name)}", f"--lock-namespace={name}"],
        identity=(f"system:serviceaccount:{name}:{name}",),
        manifests=str(folder / "manifests.yaml"),
    )


def all_components() -> list[Component]:
    nodes = [part(node) for node in NODES for part in (_containerd, _kubelet)]
    return [*_control_plane(), *_services(), *nodes, _mpi_operator()]
