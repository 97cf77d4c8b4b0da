"""Spaces out the reconciles of a namespace's very large builds. Each keeps the event loop for a while."""

# An ordinary build, with its status, is far smaller and never waits.
_FREE_BYTES = 16 * 1024
# Over twice what the densest JSON costs.
_SECONDS_PER_BYTE = 2 / 2**20


class Pacer:
    def __init__(self) -> None:
        self._free_at: dict[str, float] = {}
        self._turns: dict[str, float] = {}

    def delay(self, key: str, namespace: str, size: int, now: float) -> float:
        """0 if it is this build's turn. Otherwise it keeps its place, and holds no worker meanwhile."""
        if key not in self._turns:
            if size <= _FREE_BYTES:
                return 0
            self._turns[key] = max(now, self._free_at.get(namespace, now))
            self._free_at[namespace] = self._turns[key] + (size - _FREE_BYTES) * _SECONDS_PER_BYTE
        if self._turns[key] > now:
            return self._turns[key] - now
        self.forget(key)
        return 0

    def forget(self, key: str) -> None:
        self._turns.pop(key, None)
