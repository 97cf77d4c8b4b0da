import argparse
import asyncio
import logging
import os

from prometheus_client import disable_created_metrics
from pydantic import ValidationError

from enginebuild_operator.settings import SETTINGS_ENV, Settings
from enginebuild_operator.shell.service import serve


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m enginebuild_operator",
        description=f"Runs the EngineBuilds of a cluster. Settings are read as JSON from {SETTINGS_ENV}.",
    )
    parser.add_argument("--host", help="address for /metrics, /healthz and /readyz (default: all)")
    parser.add_argument("--port", type=int, default=8080, help="their port (default: %(default)s)")
    arguments = parser.parse_args()
    try:
        settings = Settings.model_validate_json(os.environ.get(SETTINGS_ENV, "{}"))
    except ValidationError as error:
        parser.error(f"{SETTINGS_ENV}: {error}")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # At INFO, kopf logs a line for every watch event.
    logging.getLogger("kopf").setLevel(logging.WARNING)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    asyncio.run(serve(settings, arguments.host, arguments.port))


if __name__ == "__main__":
    main()
