"""./dev cluster"""

import os
import signal
import sys

from hack.cluster.choose import chosen_cluster
from hack.cluster.local import LocalCluster
from hack.cluster.nodes import GPU_NODE
from hack.cluster.shell import ClusterError, say

USAGE = """usage: ./dev cluster COMMAND

  up                start the cluster, or bring its images, CRDs and chart up to date with the checkout
  up --nodes 2      the same, with a second node that advertises GPUs but has no device; --nodes 1 removes it
  down              stop it, and delete its state and volumes
  exec COMMAND...   run a command with kubectl and helm pointed at it"""


def up(nodes: str | None = None) -> None:
    cluster = chosen_cluster()
    if nodes and not isinstance(cluster, LocalCluster):
        raise ClusterError("--nodes is for the local cluster, and ENGINEBUILD_KUBECONFIG names one of your own")
    cluster.up()
    if nodes and isinstance(cluster, LocalCluster):
        (cluster.add_node if nodes == "2" else cluster.remove_node)(GPU_NODE)
    say("ready; try: ./dev cluster exec kubectl get enginebuilds")


def main(arguments: list[str]) -> int:
    match arguments:
        case ["up"]:
            up()
        case ["up", "--nodes", "1" | "2"] | ["up", "--nodes=1" | "--nodes=2"]:
            up(nodes=arguments[-1].removeprefix("--nodes="))
        case ["down"]:
            chosen_cluster().down()
        case ["exec", program, *rest]:
            command = chosen_cluster().command(program, *rest)
            # Python ignores this signal, and the command would inherit that.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execvp(command[0], command)
        case ["help" | "-h" | "--help"]:
            print(USAGE)
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except ClusterError as error:
        say(str(error))
        sys.exit(1)
