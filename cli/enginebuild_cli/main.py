"""The command line. Commands import what they need when they run, so that --help is quick."""

import sys

import typer

from enginebuild_cli.commands import (
    cache,
    check,
    control,
    diagnose,
    export,
    init,
    logs,
    plan,
    pull,
    report,
    run,
    status,
    validate,
    verify,
)
from enginebuild_cli.errors import NegativeVerdictError, UnreadableInputError
from enginebuild_cli.options import ContextOption, KubeconfigOption, NamespaceOption

app = typer.Typer(
    help="Turn a model into a validated TensorRT-LLM artifact.\n\n"
    "Commands exit with 0 on success, 1 on a negative verdict and 2 on unreadable input.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    init.init,
    check.check,
    plan.plan,
    run.run,
    validate.validate,
    verify.verify,
    pull.pull,
    diagnose.diagnose,
    report.report,
):
    app.command()(command)
for cluster_command in (
    status.status,
    logs.logs,
    status.wait,
    control.retry,
    control.refresh,
    control.rollback,
    control.suspend,
    control.resume,
):
    app.command()(cluster_command)
app.add_typer(cache.app, name="cache")
app.add_typer(export.app, name="export")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"enginebuild {version('enginebuild')}")
        raise typer.Exit


@app.callback()
def _options(
    ctx: typer.Context,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    # As with kubectl, these may also come before the command.
    given = {"kubeconfig": kubeconfig, "context": context, "namespace": namespace}
    ctx.default_map = {ctx.invoked_subcommand or "": {name: value for name, value in given.items() if value}}


def main() -> None:
    try:
        app(prog_name="kubectl enginebuild" if sys.argv[0].endswith("kubectl-enginebuild") else "enginebuild")
    except (UnreadableInputError, NegativeVerdictError) as error:
        from enginebuild_api.protocol.redaction import redact
        from enginebuild_cli.display import printable

        print(printable(redact(f"error: {error}")), file=sys.stderr)
        sys.exit(1 if isinstance(error, NegativeVerdictError) else 2)
