"""The routed experts among a model's tensors, whether each has tensors of its own or a layer's lie in one stack."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

# Its groups are the module of all experts, the expert's number, and the matrix.
EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(gate_proj|up_proj|down_proj|w1|w2|w3)")
# The matrices that give an expert's output. The others read the tokens that the router sends it.
OUTPUT_MATRICES = ("down_proj", "w2")
# By the endings of a layer's two stacks, the matrices of each expert: the gate first, and the output last.
_STACKS = {
    ("experts.gate_up_proj", "experts.down_proj"): ("gate_proj", "up_proj", "down_proj"),
    ("experts.up_proj", "experts.down_proj"): ("up_proj", "down_proj"),
    ("input_linear.weight", "output_linear.weight"): ("gate_proj", "up_proj", "down_proj"),
}
# The same, for experts that are stored apart.
_MATRICES = (*_STACKS.values(), ("w1", "w3", "w2"))

Shapes = Mapping[str, tuple[int, ...]]


class Place(NamedTuple):
    """Of an expert's matrix in a stack."""

    stack: str
    expert: int
    rows: slice
    # The stack holds [inputs, outputs].
    transposed: bool


class StoredExperts(NamedTuple):
    """One layer's."""

    # Such as model.layers.3.mlp.experts.
    module: str
    number: int
    matrices: tuple[str, ...]

    def names(self, expert: int) -> list[str]:
        return [f"{self.module}.{expert}.{matrix}.weight" for matrix in self.matrices]


def unstacked(shapes: Shapes) -> Iterator[tuple[str, tuple[int, int], Place]]:
    """Each matrix in a stack of experts: the name and shape that it would have on its own, and its place."""
    for name, shape in shapes.items():
        for (first, second), (*inputs, output) in _STACKS.items() if len(shape) == 3 else ():
            parent = name.removesuffix(first)
            if not name.endswith(f".{first}") or len(other := shapes.get(parent + second, ())) != 3:
                continue
            transposed = shape[1:] != (len(inputs) * other[2], other[1])
            hidden, inner = other[:0:-1] if transposed else other[1:]
            if shape != (other[0], *(len(inputs) * inner, hidden)[:: -1 if transposed else 1]):
                continue
            for expert in range(shape[0]):
                prefix = f"{parent}experts.{expert}"
                for part, matrix in enumerate(inputs):
                    rows = slice(part * inner, (part + 1) * inner)
                    yield f"{prefix}.{matrix}.weight", (inner, hidden), Place(name, expert, rows, transposed)
                whole = Place(parent + second, expert, slice(None), transposed)
                yield f"{prefix}.{output}.weight", (hidden, inner), whole


def find_experts(names: Shapes) -> list[StoredExperts]:
    """Among tensors that are not stacked."""
    found: dict[str, set[tuple[int, str]]] = {}
    for name in names:
        if match := EXPERT.fullmatch(name.removesuffix(".weight")):
            found.setdefault(match[1], set()).add((int(match[2]), match[3]))
    return [
        StoredExperts(module, max(parts)[0] + 1, matrices)
        for module, parts in found.items()
        if (matrices := next((each for each in _MATRICES if any(part == each[0] for _, part in parts)), None))
    ]
