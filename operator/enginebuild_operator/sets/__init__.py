"""The controller of EngineBuildSets, without its I/O."""
