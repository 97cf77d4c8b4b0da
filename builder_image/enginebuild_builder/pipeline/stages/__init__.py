"""The MPI programs. Each is a module that is started once per rank, with the path of job.json."""
