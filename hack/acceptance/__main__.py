"""`./dev acceptance`. It exits with 0 if some workload passed and none failed, and with 2 if it could not start."""

import argparse
import json
import os
import sys
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from hack.acceptance.cases import Outcome, find_gpus, workloads
from hack.acceptance.report import is_success, report, summary
from hack.acceptance.suite import Suite
from hack.cluster.cluster import MODELS_CLAIM, Cluster
from hack.cluster.shell import ClusterError


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev acceptance", description="Build and validate the five workloads.")
    add = parser.add_argument
    add("only", nargs="*", default=["*"], metavar="NAME", help="workloads to run, with * for any text (default: all)")
    add("-n", "--namespace", required=True, help="where the claims are")
    add("--kubeconfig", default=os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
    add("--claim", default=MODELS_CLAIM, help="the claim with the models and data (default: %(default)s)")
    add("--workspace", metavar="CLAIM", help="the workspace's claim (default: the chart's)")
    add("--image", help="the GPU builder image (default: the chart's)")
    add("--gpu", metavar="PRODUCT", help="a product label or GPU profile (default: the commonest label)")
    add("--gpus", type=int, metavar="N", help="the most GPUs for one build (default: all of that product)")
    add("--timeout", type=float, default=120, metavar="MINUTES", help="for each workload (default: %(default)s)")
    add("--report", type=Path, default=Path("acceptance-report.md"), metavar="FILE", help="default: %(default)s")
    return parser.parse_args()


def main(arguments: argparse.Namespace) -> int:
    cluster, builds = Cluster(Path(arguments.kubeconfig), registry=""), workloads(arguments.only)
    gpus = find_gpus(cluster.get("nodes")["items"], arguments.gpu, arguments.gpus)
    # Without either, every build would wait out its time.
    cluster.get("enginebuilds", f"--namespace={arguments.namespace}")
    if any(build.spec.model.volume for build in builds):
        cluster.get(f"persistentvolumeclaim/{arguments.claim}", f"--namespace={arguments.namespace}")
    more = {"run": {"image": arguments.image}} if arguments.image else {}
    more |= {"workspace": {"claimName": arguments.workspace}} if arguments.workspace else {}
    setting = {
        "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "enginebuild": version("enginebuild"),
        "Kubernetes": json.loads(cluster.kubectl("get", "--raw=/version"))["gitVersion"],
        "GPUs": f"{gpus.total} x {gpus.product}",
    }
    outcomes: list[Outcome] = []
    arguments.report.write_text(report(setting, outcomes))
    print(f"Running {len(builds)} workloads on {setting['GPUs']}, one at a time", flush=True)
    for outcome in Suite(cluster, arguments.namespace, gpus, arguments.claim, 60 * arguments.timeout, more).run(builds):
        outcomes.append(outcome)
        print(f"{outcome.result:8}{outcome.name}: {outcome.message}", flush=True)
        # After each, so that an interrupted run leaves a report too.
        arguments.report.write_text(report(setting, outcomes))
    print(f"{summary(outcomes)}. The report is {arguments.report}")
    return 0 if is_success(outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main(parse_arguments()))
    except (ClusterError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
