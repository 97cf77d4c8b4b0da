"""What the checks compare an artifact with."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from enginebuild_api.protocol.job import Job
from enginebuild_builder.modeling.device import usable_memory
from enginebuild_builder.modeling.runner import Tokens
from enginebuild_builder.modeling.streamed import StreamedModel
from enginebuild_builder.modeling.transformers_runner import TransformersRunner
from enginebuild_builder.validate.output import compact
from enginebuild_builder.validate.pairing import InputSite
from enginebuild_builder.validate.probes import measure_ranges, trace_inputs
from enginebuild_builder.validate.references import cached_result
from enginebuild_builder.validate.source_head import Head, head_of
from enginebuild_builder.validate.source_model import load_source_model, stored_source
from enginebuild_builder.validate.source_text import SourceText

# A smaller source takes too little room to be worth loading twice.
_KEPT_PARAMETERS = 1 << 28


class Reading(NamedTuple):
    """What the source makes of a row, on the host."""

    # For each position: the final hidden state, or else the compact logits.
    values: Tensor
    are_states: bool
    routing: Tensor | None


class SourceResults:
    def __init__(self, job: Job, device: torch.device, text: SourceText | None = None) -> None:
        self._job, self._device, self.text = job, device, text or SourceText(job)

    @property
    def tokenizer(self) -> Any:
        return self.text.tokenizer

    @cached_property
    def runner(self) -> TransformersRunner:
        """With the original adapters, so that a fault in the artifact's copies shows."""
        adapters = [Path(self._job.inputs[field].folder) for field in self._job.spec.adapters()]
        return TransformersRunner(self.load(torch.float32), self._job.shape, adapters)

    def head(self) -> Head | None:
        self.runner.model.load_outside()
        return head_of(self.runner.model.module)

    def readings(self, rows: Sequence[Tokens], head: Head | None) -> list[Reading]:
        """States where `head` makes the model's own logits of them, and else the logits."""

        def compute() -> dict[str, Tensor]:
            found = self._states(rows, head) if head else None
            kind = "states" if found else "logits"
            found = found or self.runner.scored(rows, list(map(len, rows)), keep=_compact_on_host)
            routing = {f"routing.{index}": each for index, (_, each) in enumerate(found) if each is not None}
            return {f"{kind}.{index}": values for index, (values, _) in enumerate(found)} | routing

        stored = cached_result(self._job, ["rows", rows, head and [head.scale, head.cap]], compute)
        kind = "states" if "states.0" in stored else "logits"
        return [
            Reading(stored[f"{kind}.{at}"], kind == "states", stored.get(f"routing.{at}")) for at in range(len(rows))
        ]

    def logits(self, sequences: Sequence[Tokens], rows: Sequence[int]) -> list[Tensor]:
        """On the device, those of the last `rows[i]` positions of each sequence."""

        def compute() -> dict[str, Tensor]:
            found = self.runner.scored(sequences, rows, keep=_compact_on_host)
            return {str(index): logits for index, (logits, _) in enumerate(found)}

        stored = cached_result(self._job, ["logits", sequences, rows], compute)
        return [stored[str(index)].to(self._device).float() for index in range(len(rows))]

    def unload(self) -> None:
        """Makes room for the artifact. `runner` loads the source again."""
        if self.runner.model.module.num_parameters() > _KEPT_PARAMETERS:
            self.runner.close()
            del self.runner
            torch.cuda.empty_cache()

    def ranges(
        self, batches: Mapping[int, Tensor], dtype: torch.dtype, cache: bool, sketched: bool
    ) -> dict[str, Tensor]:
        room = usable_memory(self._job.spec, self._device) if self._device.type == "cuda" else None
        return measure_ranges(self.load(dtype), batches, room, cache, sketched)

    def sites(self) -> dict[str, InputSite]:
        return trace_inputs(self.load(torch.float32))

    def load(self, dtype: torch.dtype) -> StreamedModel:
        job, device = self._job, self._device
        stored = stored_source(job, device, dtype)
        return load_source_model(
            Path(job.source_dir), job.shape, job.spec.model.trust_remote_code, device, dtype, stored
        )

    def _states(self, rows: Sequence[Tokens], head: Head) -> list[tuple[Tensor, Tensor | None]] | None:
        found = self.runner.final_states(rows)
        for row, (states, logits, _) in zip(rows, found, strict=True):
            if len(states) != len(row) or not head.reproduces(states, logits):
                return None
        return [(each.states, each.routing) for each in found]


def _compact_on_host(logits: Tensor) -> Tensor:
    return compact(logits).cpu()
