import typer

from enginebuild_cli.options import FileOption, Format, FormatOption, ModelConfigOption, VolumeOption, parse_volumes


def plan(
    filename: FileOption,
    model_config: ModelConfigOption = None,
    volume: VolumeOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show the stages and Kubernetes objects of a build, without running it."""
    from enginebuild_cli.display import print_json
    from enginebuild_cli.documents import read_builds
    from enginebuild_cli.planning import plan_build, plan_text

    builds, volumes = read_builds(filename), parse_volumes(volume)
    results = [plan_build(build, model_config, volumes) for build in builds]
    if output is Format.JSON:
        print_json({"results": [result.dump() for result in results]})
    else:
        print("\n\n".join(map(plan_text, results)))
    raise typer.Exit(1 if any(result.failure for result in results) else 0)
