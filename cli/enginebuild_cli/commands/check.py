import typer

from enginebuild_cli.options import FileOption, Format, FormatOption, ModelConfigOption, VolumeOption, parse_volumes


def check(
    filename: FileOption,
    model_config: ModelConfigOption = None,
    volume: VolumeOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Say whether a build can work, and what to change if not. No weights are downloaded."""
    from enginebuild_cli.checking import check_build, verdict_text
    from enginebuild_cli.display import print_result
    from enginebuild_cli.documents import read_builds
    from enginebuild_cli.model_facts import Configs

    builds, volumes = read_builds(filename), parse_volumes(volume)
    known: Configs = {}
    results = [check_build(build, model_config, volumes, known) for build in builds]
    print_result(output, {"results": [result.dump() for result in results]}, "\n\n".join(map(verdict_text, results)))
    raise typer.Exit(0 if all(result.ok for result in results) else 1)
