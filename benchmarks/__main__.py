"""`./dev bench [NAME] [OPTIONS]`. Without a name, every benchmark runs with its defaults."""

import typer

from benchmarks.convert import convert
from benchmarks.failover import failover
from benchmarks.gate import gate
from benchmarks.memory import memory
from benchmarks.quantize import quantize
from benchmarks.soak import soak

BENCHMARKS = (
    convert,
    gate,
    memory,
    quantize,
    failover,
    soak,
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
for benchmark in BENCHMARKS:
    app.command()(benchmark)


@app.callback(invoke_without_command=True)
def run_all(context: typer.Context) -> None:
    """The benchmarks, each beside its peer. Without a name, all of them."""
    if context.invoked_subcommand is None:
        for each in BENCHMARKS:
            each()


app(prog_name="./dev bench")
