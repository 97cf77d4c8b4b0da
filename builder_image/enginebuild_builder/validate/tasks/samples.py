"""An answer to one prompt, and the source's logits for the same tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from enginebuild_builder.modeling.runner import Generation, Request
from enginebuild_builder.validate.tasks.oracle import Oracle


@dataclass(frozen=True)
class Sample:
    request: Request
    index: int
    generation: Generation

    @property
    def prompt(self) -> Sequence[int]:
        return self.request.prompts[self.index]

    @property
    def adapter(self) -> int | None:
        return self.request.adapter_of(self.index)

    @property
    def tokens(self) -> list[int]:
        return self.generation.tokens

    def beams(self) -> list["Sample"]:
        others = (replace(self, generation=Generation(tokens)) for tokens in self.generation.other_beams)
        return [self, *others]


def samples_of(request: Request, generations: Sequence[Generation]) -> list[Sample]:
    return [Sample(request, index, generation) for index, generation in enumerate(generations)]


def source_logits(oracle: Oracle, samples: Sequence[Sample], adapted: bool = True) -> list[Tensor]:
    """For each sample, a row for each of its own rows of logits, or else for each of its tokens."""
    groups: dict[tuple[int | None, int | None], list[int]] = {}
    for position, sample in enumerate(samples):
        groups.setdefault((sample.adapter if adapted else None, sample.request.window), []).append(position)
    found: dict[int, Tensor] = {}
    for (adapter, window), positions in groups.items():
        chosen = [samples[position] for position in positions]
        sequences = [[*sample.prompt, *sample.tokens[:-1]] for sample in chosen]
        rows = [len(each.tokens if each.generation.logits is None else each.generation.logits) for each in chosen]
        found |= zip(positions, oracle.logits(sequences, rows, adapter, window), strict=True)
    return [found[position] for position in range(len(samples))]
