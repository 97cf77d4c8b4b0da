"""A minimal kopf operator: each EngineBuild gets one Job and one status, both filled in from a template.

It validates nothing, holds no Lease, posts no Event and imports no Kubernetes client. Run with the template's path.
"""

import asyncio
import json
import logging
import os
import ssl
import sys
from datetime import UTC, datetime
from pathlib import Path
from string import Template
from typing import Any

import aiohttp
import kopf

UID_LABEL = "enginebuild.dev/build-uid"
# Without a limit, it opens a connection for each build and takes longer.
AT_ONCE = 16


@kopf.index("batch", "v1", "jobs", labels={UID_LABEL: kopf.PRESENT})
async def jobs(name: str | None, labels: kopf.Labels, **_: Any) -> dict[str, str | None]:
    return {labels[UID_LABEL]: name}


@kopf.on.event("enginebuild.dev", "v1alpha1", "enginebuilds")
async def start(event: kopf.RawEvent, meta: kopf.Meta, status: kopf.Status, patch: kopf.Patch, **given: Any) -> None:
    if event["type"] == "DELETED" or status.get("conditions"):
        return
    memo, now = given["memo"], f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    run_id = f"{meta['name']}-{meta['uid'][:8]}-1"
    writes = json.loads(memo.template.substitute(name=meta["name"], uid=meta["uid"], run_id=run_id, now=now))
    if meta["uid"] not in given["jobs"]:
        path = f"/apis/batch/v1/namespaces/{meta['namespace']}/jobs"
        async with memo.session.post(path, json=writes["job"], raise_for_status=True) as response:
            await response.read()
    patch.status.update(writes["status"])


async def main(template: Path) -> None:
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    kopf.on.login()(kopf.login_with_kubeconfig)
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    connector = aiohttp.TCPConnector(
        ssl=ssl.create_default_context(cafile=cluster["certificate-authority"]), limit=AT_ONCE
    )
    headers = {"Authorization": f"Bearer {user['token']}"}
    async with aiohttp.ClientSession(cluster["server"], connector=connector, headers=headers) as session:
        memo = kopf.Memo(session=session, template=Template(template.read_text()))
        await kopf.operator(settings=settings, memo=memo, clusterwide=True, standalone=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    asyncio.run(main(Path(sys.argv[1])))
