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
        str | None,
        typer.Option(
            "--quantization",
            "--format",
            metavar="FORMAT",
            help="Such as fp8, int4_awq or auto. Unset, none, or what the latency targets need.",
        ),
    ] = None,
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
    ttft: Annotated[float | None, typer.Option(metavar="MS", help="A target for the time to the first token.")] = None,
    tpot: Annotated[float | None, typer.Option(metavar="MS", help="A target for the time per output token.")] = None,
    input_tokens: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="For the targets: a prompt's length. Unset, 1024.")
    ] = None,
    output_tokens: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="For the targets: an answer's length. Unset, 256.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, max=4096, metavar="N", help="For the targets: requests at once. Unset, 8.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The resource's name. Unset, it follows the model's.")] = None,
    model_config: ModelConfigOption = None,
    volume: VolumeOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Print a commented manifest with the smallest layout that fits the GPU, or that meets latency targets."""
    from enginebuild_api.errors import BuildError
    from enginebuild_api.preflight import check_all
    from enginebuild_api.preflight.findings import errors_in
    from enginebuild_api.preflight.fitting import fitted
    from enginebuild_api.preflight.model import unreadable
    from enginebuild_cli.checking import finding_lines
    from enginebuild_cli.display import print_json, printable
    from enginebuild_cli.model_facts import Configs, facts_of
    from enginebuild_cli.sizing import proposed, read_targets
    from enginebuild_cli.starter import commented, document_of, draft_build, outputs_to_try

    targets = read_targets(gpu, ttft, tpot, input_tokens, output_tokens, concurrency)
    settings = {
        "output": output_kind,
        "gpu": {"product": gpu},
        "quantization": {"format": "none" if quantization is None else quantization, "kvCache": kv_cache},
        "validation": {"maxKlDivergence": max_kl_divergence},
        "limits": {"maxBatchSize": max_batch_size, "maxSeqLen": max_seq_len},
    }
    build, folders = draft_build(model, name, settings)
    configs: Configs = {}
    sizing = None
    try:
        facts = facts_of(build.spec, model_config, parse_volumes(volume) | folders, configs)
        if targets:
            [(config, _)] = configs.values()
            spec, sizing = proposed(build.spec, facts, config, targets, any_format=quantization is None)
            print(printable(sizing), file=sys.stderr)
        else:
            spec = fitted(build.spec, facts, outputs_to_try(build.spec))
        build = build.replace(spec=spec)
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
        print(commented(build, facts, sizing), end="")
