"""What the sources that download into the workspace share."""

import threading
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from enginebuild_api.resources.results import Progress
from enginebuild_builder.inputs.sources.base import OpenSource
from enginebuild_builder.system.files import fsync
from enginebuild_builder.system.progress import ByteCounter, Show
from enginebuild_builder.workspace.digests import Digests
from enginebuild_builder.workspace.locks import FOLDER_LOCK, holding_file

_THREADS = 4


class DownloadedSource(OpenSource):
    def __init__(self, field: str, sizes: dict[str, int], downloads: Path, digests: Digests, show: Show) -> None:
        self.field, self._downloads, self._digests, self._show = field, downloads, digests, show
        self._sizes = sizes
        self._accessible: set[str] = set()

    def names(self) -> Collection[str]:
        return self._sizes.keys()

    def size(self, name: str) -> int:
        return self._sizes[name]

    @abstractmethod
    def _check_access(self, name: str) -> None:
        """Makes a request that needs the right to download this file."""

    @abstractmethod
    def _is_whole(self, path: Path, name: str) -> bool:
        """Whether an earlier download, which has the right size, is undamaged."""

    @abstractmethod
    def _download(self, name: str, part: Path, target: Path, on_bytes: Callable[[int], None]) -> None:
        """Writes `part`, checks it and renames it to `target`."""

    def fetch(self, names: Sequence[str]) -> None:
        self._download_all(self.folder(names), names)

    def _require_access(self, names: Sequence[str]) -> None:
        """The right to list files does not give those that another build fetched.

        The largest is asked for, because a gated repository gives its README and licence to anyone.
        """
        if names and (largest := max(names, key=self.size)) not in self._accessible:
            self._check_access(largest)
            self._accessible.add(largest)

    def _download_all(self, folder: Path, names: Sequence[str]) -> None:
        def is_here(name: str) -> bool:
            path = folder / name
            return path.is_file() and path.stat().st_size == self.size(name) and self._is_whole(path, name)

        # Set when one download has failed, so that the others need not finish.
        stopping = threading.Event()

        def count(size: int) -> None:
            if stopping.is_set():
                raise InterruptedError("the download was stopped")
            if size:
                counter.add(size)

        def download(name: str) -> int:
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            self._download(name, target.with_name(f".{target.name}.part"), target, count)
            return self.size(name)

        folder.mkdir(parents=True, exist_ok=True)
        folder.touch()  # Pruning goes by this time.
        waiting = Progress(stage="prepare", message="Waiting for another download of these files")
        with holding_file(folder / FOLDER_LOCK, lambda: self._show(waiting)):
            missing = [name for name in names if not is_here(name)]
            self._require_access(sorted({*names} - {*missing}))
            counter = ByteCounter(self._show, "prepare", "Downloading", sum(map(self.size, missing)))
            with ThreadPoolExecutor(_THREADS) as pool:
                try:
                    for done in as_completed([pool.submit(download, name) for name in missing]):
                        self.downloaded_bytes += done.result()
                except BaseException:
                    stopping.set()
                    pool.shutdown(cancel_futures=True)
                    raise
            for parent in {folder / parent for name in missing for parent in Path(name).parents}:
                fsync(parent)
