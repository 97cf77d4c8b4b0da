"""How a server is started."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Server:
    image: str
    command: list[str]
    # Each one's text, by its path in the container. No two have the same file name.
    files: dict[str, str]
    # By name. `http` answers the probes.
    ports: dict[str, int]
    ready_path: str
