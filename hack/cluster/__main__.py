"""./dev cluster"""

import os
import signal
import sys

from hack.cluster.choose import chosen_cluster
from hack.cluster.shell import ClusterError, say

USAGE = """usage: ./dev cluster COMMAND

  up                start the cluster, or bring its images, CRDs and chart up to date with the checkout
  down              stop it, and delete its state and volumes
  exec COMMAND...   run a command with kubectl and helm pointed at it"""


def main(arguments: list[str]) -> int:
    match arguments:
        case ["up"]:
            chosen_cluster().up()
            say("ready; try: ./dev cluster exec kubectl get enginebuilds")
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
