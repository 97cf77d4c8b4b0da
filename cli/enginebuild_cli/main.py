"""The command line. Commands import what they need when they run, so that --help is quick."""

import sys

import typer

from enginebuild_cli.commands import diagnose, plan, run, verify
from enginebuild_cli.errors import UnreadableInputError

app = typer.Typer(
    help="Turn a model into a validated TensorRT-LLM artifact.\n\n"
    "Commands exit with 0 on success, 1 on a negative verdict and 2 on unreadable input.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (plan.plan, run.run, verify.verify, diagnose.diagnose):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"enginebuild {version('enginebuild')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    pass


def main() -> None:
    try:
        app()
    except UnreadableInputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
