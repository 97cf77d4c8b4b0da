"""The MPI programs. Each is started as `python3 -m enginebuild_builder.stages.NAME JOB_JSON`, once per rank."""
