import sys
from typing import Annotated

import typer

from enginebuild_cli.options import Format, FormatOption, ModelConfigOption, VolumeOption, parse_volumes


def init(
    model: Annotated[str, typer.Argument(help="A repository on the Hub, pvc://CLAIM/PATH, or a model's folder.")],
    gpu: Annotated[
        str | None,
        typer.Option(metavar="PRODUCT", help="A node's nvidia.com/gpu.product label. Unset, the build runs on CPU."),
    ] = None,
    quantization: Annotated[
        str, typer.Option("--quantization", "--format", metavar="FORMAT", help="Such as fp8, int4_awq or auto.")
    ] = "none",
    max_kl_divergence: Annotated[
        float | None, typer.Option(metavar="KL", help="The most that validation accepts, and the budget of auto.")
    ] = None,
    kv_cache: Annotated[str, typer.Option(metavar="FORMAT", help="none, fp8 or int8.")] = "none",
    output_kind: Annotated[
        str | None,
        typer.Option(metavar="KIND", help="spec.output. Unset, an engine if one fits, or a PyTorchCheckpoint."),
    ] = None,
    max_batch_size: Annotated[int | None, typer.Option(metavar="N", help="Requests in one batch.")] = None,
    max_seq_len: Annotated[int | None, typer.Option(metavar="N", help="Tokens in a prompt and its output.")] = None,
    name: Annotated[str | None, typer.Option(help="The resource's name. Unset, it follows the model's.")] = None,
    model_config: ModelConfigOption = None,
    volume: VolumeOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Print a commented manifest with the smallest layout that fits the GPU."""
    from enginebuild_api.errors import BuildError
    from enginebuild_api.preflight import check_all
    from enginebuild_api.preflight.findings import errors_in
    from enginebuild_api.preflight.fitting import fitted
    from enginebuild_api.preflight.model import unreadable
    from enginebuild_cli.checking import finding_lines
    from enginebuild_cli.display import print_json, printable
    from enginebuild_cli.model_facts import facts_of
    from enginebuild_cli.starter import commented, document_of, draft_build, outputs_to_try

    settings = {
        "output": output_kind,
        "gpu": {"product": gpu},
        "quantization": {"format": quantization, "kvCache": kv_cache},
        "validation": {"maxKlDivergence": max_kl_divergence},
        "limits": {"maxBatchSize": max_batch_size, "maxSeqLen": max_seq_len},
    }
    build, folders = draft_build(model, name, settings)
    try:
        facts = facts_of(build.spec, model_config, parse_volumes(volume) | folders)
        build = build.replace(spec=fitted(build.spec, facts, outputs_to_try(build.spec)))
        findings = check_all(build.spec, facts)
    except BuildError as error:
        findings = [unreadable(error)]
    refused = errors_in(findings)
    if findings:
        heading = f"No layout builds {model} as asked:" if refused else "The manifest has warnings:"
        print(printable("\n".join([heading, *finding_lines(findings)])), file=sys.stderr)
    if refused:
        raise typer.Exit(1)
    if output is Format.JSON:
        print_json(document_of(build))
    else:
        print(commented(build, facts), end="")
