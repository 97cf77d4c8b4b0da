"""The parts of one build's page."""

import json
from xml.etree.ElementTree import Element

from enginebuild_api.resources.results import ValidationDetails, ValidationResult
from enginebuild_cli.display import bits_text, size_text
from enginebuild_cli.page.answers import answers
from enginebuild_cli.page.choices import layer_formats, trials
from enginebuild_cli.page.html import Content, badge, bar, document, facts, section, table, tag
from enginebuild_cli.page.subject import Subject

_GOOD = {"Passed": True, "Failed": False}
_RUNTIMES = {
    "tensorrt-llm": "TensorRT-LLM ran the artifact.",
    "reference": "The reference runtime ran the artifact. TensorRT-LLM did not.",
}


def build_page(subject: Subject) -> str:
    title = subject.resolved.model or subject.run_id or "Build"
    details = (subject.validation and subject.validation.details) or ValidationDetails()
    choices = subject.manifest.quantization if subject.manifest else subject.choices
    return document(
        f"{title} - enginebuild report",
        tag("header", tag("h1", title), verdict(subject)),
        failure(subject),
        timeline(subject),
        checks(subject.validation),
        answers(details.accuracy),
        trials(choices, subject.validation) if choices else None,
        layer_formats(choices) if choices else None,
        layer_errors(details),
        samples(details),
        adjustments(subject.warnings),
        provenance(subject),
    )


def verdict(subject: Subject) -> Element:
    if subject.failure:
        state = badge(subject.failure.reason.value, False)
    elif subject.outcome == "Prepared":
        state = badge("Not finished", None)
    elif subject.validation and subject.validation.result == "Passed":
        state = badge(f"{subject.outcome}, validated", True)
    else:
        state = badge(f"{subject.outcome}, unvalidated", None)
    resolved, manifest = subject.resolved, subject.manifest
    summary = [
        manifest and manifest.output.value,
        resolved.architecture,
        resolved.dtype,
        resolved.ranks and f"{resolved.ranks} rank{'s' * (resolved.ranks > 1)}",
        manifest and size_text(sum(file.size for file in manifest.files)),
        manifest and manifest.quantization and bits_text(manifest.quantization.bits_per_weight),
    ]
    return tag("p", state, " ", ", ".join(str(part) for part in summary if part), css="quiet")


def failure(subject: Subject) -> Element | None:
    if not subject.failure:
        return None
    found = subject.failure.diagnosis()
    known = {"Stage": found.stage, "Rank": found.rank, "Evidence": found.evidence, "Remedy": found.remedy}
    retry = {"A retry may help": "yes" if found.retryable else "no"}
    return section("Failure", tag("p", subject.failure.message), facts(known | retry))


def timeline(subject: Subject) -> Element:
    times, start = subject.metrics.stage_seconds, 0.0
    rows: list[list[Content]] = []
    total = sum(times.values()) or 1
    for stage, seconds in times.items():
        failed = subject.failure is not None and subject.failure.stage == stage
        rows.append(
            [stage + " (failed)" * failed, f"{seconds:,.1f} s", bar(seconds / total, start / total, bad=failed)]
        )
        start += seconds
    return section(
        "Stages", table(["Stage", "Time", f"0 to {start:,.1f} s"], rows, "chart"), empty="No times are recorded."
    )


def checks(validation: ValidationResult | None) -> Element:
    rows: list[list[Content]] = [
        [
            check.name,
            badge(check.result, _GOOD.get(check.result)),
            _figure(check.value),
            _figure(check.standard_error),
            _figure(check.threshold),
            check.message,
        ]
        for check in (validation.checks if validation else ())
    ]
    runtime = tag("p", _RUNTIMES[validation.runtime], css="quiet") if validation and validation.runtime else None
    headings = ["Check", "Result", "Value", "Standard error", "Threshold", "Seen"]
    return section("Checks", runtime, table(headings, rows, "checks"), empty="No check ran.")


def layer_errors(details: ValidationDetails) -> Element:
    if details.layers and all(layer.error == 0 for layer in details.layers):
        return section("Error per layer", tag("p", "In every layer, the stored weights equal the source's."))
    worst = max((layer.error or 0 for layer in details.layers), default=0) or 1
    rows: list[list[Content]] = [
        [
            str(layer.layer),
            "not finite" if layer.error is None else _figure(layer.error),
            bar(1, bad=True) if layer.error is None else bar(layer.error / worst),
            tag("code", layer.tensor),
        ]
        for layer in details.layers
    ]
    note = (
        "The largest relative error of a weight in each layer, against the source. Bars are to the scale of the worst."
    )
    return section(
        "Error per layer",
        tag("p", note, css="quiet") if rows else None,
        table(["Layer", "Error", "", "Weight"], rows, "chart"),
        empty="No weights were compared.",
    )


def samples(details: ValidationDetails) -> Element:
    rows = [[tag("pre", text, dir="auto") for text in (sample.prompt, sample.output)] for sample in details.samples]
    headings = ["Prompt", "What the artifact added"]
    return section("Sample outputs", table(headings, rows, "samples"), empty="No text was generated.")


def adjustments(warnings: list[str]) -> Element:
    items = tag("ul", *(tag("li", warning) for warning in warnings)) if warnings else None
    return section("Adjustments and warnings", items, empty="None.")


def provenance(subject: Subject) -> Element:
    resolved, manifest = subject.resolved, subject.manifest
    limits = (manifest and manifest.limits) or resolved.limits
    known: dict[str, object] = {
        "Model": resolved.model,
        "Revision": resolved.revision,
        "Source digest": resolved.source_digest,
        "Image": resolved.image,
        "GPU asked for": resolved.gpu_product,
        "Limits": limits and _listed(limits.dump()),
        "Key": resolved.key,
        "Attempt": subject.run_id,
    }
    if manifest:
        known |= {
            "Created": f"{manifest.created_at:%Y-%m-%d %H:%M:%S %Z}",
            "GPUs seen": ", ".join(manifest.gpus),
            "Tools": _listed(dict(manifest.tools)),
            "Artifact digest": manifest.digest,
        }
    files: list[list[Content]] = [
        [file.path, size_text(file.size), tag("code", file.sha256)] for file in (manifest.files if manifest else ())
    ]
    settings = tag("pre", json.dumps(subject.settings, indent=2, ensure_ascii=False))
    return section(
        "Provenance",
        facts(known),
        tag("details", tag("summary", "Settings"), settings) if subject.settings else None,
        tag("details", tag("summary", "Files"), table(["File", "Size", "SHA-256"], files)) if files else None,
    )


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def _listed(values: dict[str, object]) -> str:
    return ", ".join(f"{name} {value}" for name, value in values.items())
