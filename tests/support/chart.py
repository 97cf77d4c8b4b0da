"""Renders the chart."""

import json
import subprocess

import yaml

from hack.operator_process import CHART

MONITORING = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("ServiceMonitor", "PrometheusRule")]


def helm_template(*options, values=None, release="release"):
    command = ["helm", "template", release, CHART, "--values=-", *options]
    return subprocess.run(command, input=json.dumps(values or {}), capture_output=True, text=True)


def documents(*options, **given):
    result = helm_template(*options, **given)
    assert result.returncode == 0, result.stderr
    return list(filter(None, yaml.safe_load_all(result.stdout)))


def render(*options, **given):
    return {document["kind"]: document for document in documents(*options, **given)}
