"""Debian's Chromium, headless, on local files."""

import html
import json
import os
import re
import subprocess

from hack.cluster.tools import install_host_programs

_FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--allow-file-access-from-files"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
)


def evaluate(page, expression, folder, width=1200):
    """The value of a JavaScript expression in which `page` is the loaded document.

    The page forbids scripts, so it is opened in a frame of one that does not.
    """
    install_host_programs({"chromium": "chromium"})
    outer = folder / "outer.html"
    outer.write_text(
        f'<meta charset="utf-8"><output></output><iframe src="{page.as_uri()}" width="{width}"></iframe><script>'
        "onload = () => { const page = frames[0].document;"
        f"document.querySelector('output').textContent = JSON.stringify({expression}) }}</script>"
    )
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *_FLAGS, *sandbox, f"--user-data-dir={folder / 'profile'}", "--dump-dom", outer.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    return json.loads(html.unescape(re.search(r"<output>(.*?)</output>", dom, re.DOTALL)[1]))
