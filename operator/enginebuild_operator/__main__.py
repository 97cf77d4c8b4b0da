import argparse
import asyncio
import gc
import os

from prometheus_client import disable_created_metrics
from pydantic import ValidationError

from enginebuild_operator.logs import log_as_json
from enginebuild_operator.settings import SETTINGS_ENV, Settings
from enginebuild_operator.shell.service import serve


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m enginebuild_operator",
        description=f"Runs the EngineBuilds of a cluster. Settings are read as JSON from {SETTINGS_ENV}.",
    )
    parser.add_argument("--host", help="address for /metrics, /healthz and /readyz (default: all)")
    parser.add_argument("--port", type=int, default=8080, help="their port (default: %(default)s)")
    parser.add_argument(
        "--lease",
        default="default/enginebuild-operator",
        metavar="NAMESPACE/NAME",
        help="the Lease by which replicas choose a leader (default: %(default)s)",
    )
    arguments = parser.parse_args()
    try:
        settings = Settings.model_validate_json(os.environ.get(SETTINGS_ENV, "{}"))
    except ValidationError as error:
        parser.error(f"{SETTINGS_ENV}: {error}")
    log_as_json()
    disable_created_metrics()  # type: ignore[no-untyped-call]
    namespace, _, name = arguments.lease.partition("/")
    # The imported modules stay for good, so the collector need not go through them again and again.
    gc.freeze()
    asyncio.run(serve(settings, arguments.host, arguments.port, namespace, name))


if __name__ == "__main__":
    main()
