"""What `./dev bench accuracy` records of each run."""

from benchmarks.figures import Figures


class Scored(Figures):
    # The mean KL divergence from the source in each scored row, and the row's length.
    row_kl: list[float]
    row_tokens: list[int]
    # Of the processor, over all threads: other work on the machine hardly changes them.
    cpu_seconds: float
    bits_per_weight: float | None = None
    # Of our builds: the checks that failed.
    failed: list[str] = []

    @property
    def kl(self) -> float:
        return sum(kl * tokens for kl, tokens in zip(self.row_kl, self.row_tokens, strict=True)) / sum(self.row_tokens)
