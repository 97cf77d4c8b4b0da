from typing import Annotated

import typer

from enginebuild_cli.errors import UnreadableInputError, opened
from enginebuild_cli.options import Format, FormatOption


def diagnose(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A log of any size, or - for standard input.")],
    output: FormatOption = Format.TEXT,
) -> None:
    """Name the cause of a failure in a build log. Exits with 0 if it could read the log."""
    import gzip
    import zlib

    from enginebuild_api.diagnosis import diagnose_file
    from enginebuild_cli.display import diagnosis_lines, print_result

    with opened(log) as file:
        try:
            failure = diagnose_file(gzip.GzipFile(fileobj=file) if log.endswith(".gz") else file)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UnreadableInputError(f"cannot read {log}: {error}") from None
    message = failure.message if failure.evidence else "No line of this log shows a failure."
    lines = [f"{failure.reason}: {message}", *diagnosis_lines(failure)]
    print_result(output, {"evidence": "", "rank": None} | failure.dump(), "\n".join(lines))
