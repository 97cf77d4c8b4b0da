"""Stand-ins for the commands."""
