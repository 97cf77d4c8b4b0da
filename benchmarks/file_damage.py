"""Seeded damage to one file of an artifact, or to one key of one of its JSON files."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any

from enginebuild_builder.system.files import files_under

# Where a value is in a JSON file: keys and positions, from the top.
Place = tuple[str | int, ...]

# The changes that the gate lets pass, and why. Each is a file, a place in it and what is done there.
HARMLESS = {
    ("config.json", ("producer", "version"), "altered"): "It records the quantizer's version, and no loader reads it",
    ("config.json", ("producer", "version"), "emptied"): "The same",
}
FILE_CHANGES = ("deleted", "emptied", "truncated", "overwritten")
KEY_CHANGES = ("deleted", "emptied", "altered", "added beside")


def change_file(path: Path, change: str, random: Random) -> None:
    data = path.read_bytes()
    path.unlink()
    if change == "overwritten":
        length = -(-len(data) // 16)
        start = random.randrange(len(data) - length + 1)
        path.write_bytes(data[:start] + random.randbytes(length) + data[start + length :])
    elif change != "deleted":
        path.write_bytes(data[: random.randrange(1, len(data.rstrip())) if change == "truncated" else 0])


def places(value: Any) -> Iterator[Place]:
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in inner:
        yield (key,)
        yield from ((key, *place) for place in places(each))


def change_key(path: Path, place: Place, change: str) -> bool:
    """Whether the file then means something else."""
    section = whole = json.loads(path.read_bytes())
    before = json.dumps(whole)
    for key in place[:-1]:
        section = section[key]
    key, value = place[-1], section[place[-1]]
    if change == "deleted":
        del section[key]
    elif change == "added beside":
        section.append(_altered(value)) if isinstance(section, list) else section.update({f"{key}_2": value})
    else:
        section[key] = _altered(value) if change == "altered" else type(value)()
    path.write_text(json.dumps(whole))
    return json.dumps(whole) != before


def _altered(value: Any) -> Any:
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 2 * value or 1
    return f"{value}x" if isinstance(value, str) else 1


def any_file(folder: Path, random: Random) -> str:
    name, change = random.choice(files_under(folder)), random.choice(FILE_CHANGES)
    change_file(folder / name, change, random)
    return f"{name}: {change}"


def any_key(is_chosen: Callable[[str], bool]) -> Callable[[Path, Random], str | None]:
    """`is_chosen` is given FILE:KEY.KEY for each place."""

    def damage(folder: Path, random: Random) -> str | None:
        files = {
            name: json.loads((folder / name).read_bytes()) for name in files_under(folder) if name.endswith(".json")
        }
        found = [(name, place) for name in files for place in places(files[name]) if is_chosen(_spelled(name, place))]
        if not found:
            return None
        (name, place), change = random.choice(found), random.choice(KEY_CHANGES)
        if (name, place, change) in HARMLESS or not change_key(folder / name, place, change):
            return None
        return f"{_spelled(name, place)}: {change}"

    return damage


def chat_template(folder: Path, random: Random) -> str:
    path = folder / "chat_template.jinja"
    old, new = random.choice([("{% endfor %}", ""), ("message.role", "message.name"), ("<|", "<")])
    path.write_text(path.read_text().replace(old, new))
    return f"{path.name}: {new!r} for {old!r}"


def _spelled(name: str, place: Place) -> str:
    return f"{name}:{'.'.join(map(str, place))}"
