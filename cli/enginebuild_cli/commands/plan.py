import typer

from enginebuild_cli.options import FileOption, Format, FormatOption, ModelConfigOption, VolumeOption, parse_volumes


def plan(
    filename: FileOption,
    model_config: ModelConfigOption = None,
    volume: VolumeOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Show the stages and Kubernetes objects of a build, and the work that a set's members share."""
    from enginebuild_cli.display import print_result
    from enginebuild_cli.documents import read_groups
    from enginebuild_cli.model_facts import Configs
    from enginebuild_cli.planning import plan_build, plan_text
    from enginebuild_cli.sharing import sharing_of, sharing_text

    groups, volumes = read_groups(filename), parse_volumes(volume)
    known: Configs = {}
    results, sets = [], []
    for group in groups:
        plans = [plan_build(build, model_config, volumes, known) for build in group.builds]
        results += plans
        if group.build_set:
            sets.append(sharing_of(group.build_set.metadata.name, [each.work for each in plans if each.work]))
    data = {"results": [result.dump() for result in results], "sets": [each.dump() for each in sets]}
    print_result(output, data, "\n\n".join([*map(plan_text, results), *map(sharing_text, sets)]))
    raise typer.Exit(1 if any(result.failure for result in results) else 0)
