"""Whether a float16 artifact stays within that type's range. bfloat16 has the range of float32."""

from torch import Tensor

from enginebuild_api.protocol.checks import OVERFLOW, at_most, not_run
from enginebuild_api.resources.results import Check
from enginebuild_builder.modeling.runner import Generation, Request, Runner


class OverflowWatch:
    """Stands in for one runner after another. Where float16 overflows, they give logits that are not finite."""

    def __init__(self) -> None:
        self._seen = self._broken = 0

    def around(self, runner: Runner) -> Runner:
        self._runner = runner
        return self

    def generate(self, request: Request) -> list[Generation]:
        generations = self._runner.generate(request)
        for logits in (each.logits for each in generations if each.logits is not None):
            self.count(logits)
        return generations

    def count(self, logits: Tensor) -> None:
        self._seen += len(logits)
        self._broken += int((~logits.isfinite().all(-1)).sum())

    def close(self) -> None:
        self._runner.close()

    def check(self) -> Check:
        if not self._seen:
            return not_run(OVERFLOW, "the runtime gives no logits")
        detail = f"of {self._seen} in float16" * bool(self._broken)
        return at_most(OVERFLOW, "overflowing positions", self._broken, 0, detail)
