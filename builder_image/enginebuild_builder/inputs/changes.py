"""Which of the files that a build reads differ from an attempt's, by their versions and then by their contents.

Only sources are compared. Which files a release chooses, and what it makes of them, has no part in it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from enginebuild_api.hashing import files_digest
from enginebuild_api.protocol.job import Fetched
from enginebuild_api.resources.spec import CALIBRATION_DATA
from enginebuild_api.resources.spec.sources import DataFiles
from enginebuild_builder.inputs.base import Input, SourceFiles
from enginebuild_builder.inputs.data.dataset import CALIBRATION_SPLITS, EVALUATION_SPLITS, data_files
from enginebuild_builder.inputs.data.draw import draw_rows
from enginebuild_builder.inputs.loaded import is_loaded
from enginebuild_builder.inputs.sources import Sources


@dataclass(frozen=True)
class Changes:
    sources: Sources
    inputs: Mapping[str, Input]
    # What the attempt listed. None where it has left no record, and then only contents can tell.
    listed: Mapping[str, Mapping[str, str]] | None
    # What it read. Empty where its prepare failed.
    read: Mapping[str, Fetched]

    @cached_property
    def touched(self) -> dict[str, list[str]]:
        """By field, the files that are new, gone or written again."""
        found = {field: self._touched(field) for field in self.sources.versions}
        return {field: names for field, names in found.items() if names}

    def is_partial(self, field: str) -> bool:
        """Whether some of its weight files have been written again, and others not yet."""
        weights = [name for name in self._chosen(field) if name.endswith(".safetensors")]
        return len({name in self.touched[field] for name in weights}) > 1

    def require_whole(self) -> None:
        """Raises a BuildError for weights on a volume that are cut short, or do not fit their config."""
        for field in self.touched:
            if isinstance(files := self.inputs.get(field), SourceFiles) and files.source.in_place:
                files.check(files.source.folder(files.choose(files.source)))

    def differing(self) -> list[str]:
        """The fields whose contents have changed. This reads the touched files."""
        return [field for field in self.touched if field not in self.read or not self._is_same(field)]

    def _is_same(self, field: str) -> bool:
        before, source = self.read[field], self.sources.open(field)
        if field not in self.inputs:
            return self._rows[field].digest == before.digest
        names = list(filter(is_loaded, before.files)) if before.loaded_digest else before.files
        if not {*self.touched[field]} <= {*names} <= {*source.names()}:
            return False
        return files_digest(source.digests(names)) == (before.loaded_digest or before.digest)

    @cached_property
    def _rows(self) -> dict[str, Fetched]:
        return draw_rows(self.sources)[0]

    def _touched(self, field: str) -> list[str]:
        now, is_data = self.sources.versions[field], field not in self.inputs
        earlier = self.read[field].files if field in self.read and not is_data else []
        if self.listed is None:
            names = earlier if self.read else self._chosen(field)
        else:
            # A source that the attempt never opened had no part in its failure.
            before = self.listed.get(field, now)
            names = [name for name in {*self._chosen(field), *earlier} if now.get(name) != before.get(name)]
            names += [name for name in self._data_files(field, before) if name not in now]
        return sorted(name for name in names if is_data or is_loaded(name))

    def _chosen(self, field: str) -> list[str]:
        if isinstance(files := self.inputs.get(field), SourceFiles):
            return files.choose(files.source)
        return self._data_files(field, self.sources.versions[field])

    def _data_files(self, field: str, versions: Mapping[str, str]) -> list[str]:
        if not isinstance(settings := self.sources.request.spec.sources()[field], DataFiles):
            return []
        return data_files(versions, settings, CALIBRATION_SPLITS if field == CALIBRATION_DATA else EVALUATION_SPLITS)
