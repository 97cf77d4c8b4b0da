"""`./dev bench [NAME] [OPTIONS]`. Without a name, every benchmark runs with its defaults."""

import importlib
import sys
from collections.abc import Callable

import typer

# Each is the function of that name in the module of that name.
BENCHMARKS = (
    "convert",
    "run",
    "linearity",
    "validate",
    "fp8",
    "fleet",
    "refresh",
    "latency",
    "transfer",
    "gate",
    "memory",
    "quantize",
    "streaming",
    "accuracy",
    "failover",
    "soak",
)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def _load(name: str) -> Callable[[], None]:
    benchmark: Callable[[], None] = getattr(importlib.import_module(f"benchmarks.{name}"), name)
    return benchmark


@app.callback(invoke_without_command=True)
def run_all(context: typer.Context) -> None:
    """The benchmarks, each beside its peer. Without a name, all of them."""
    if context.invoked_subcommand is None:
        for name in BENCHMARKS:
            _load(name)()


# A GPU machine need not have what the other benchmarks import.
for each in [name for name in BENCHMARKS if [name] == sys.argv[1:2]] or BENCHMARKS:
    app.command()(_load(each))
app(prog_name="./dev bench")
