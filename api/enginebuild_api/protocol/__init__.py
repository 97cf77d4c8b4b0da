"""What is sent or stored: the request, the job, the report, the manifest and their keys."""
