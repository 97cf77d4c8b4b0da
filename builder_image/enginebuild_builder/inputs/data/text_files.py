"""Text files, which may be compressed, read so that no line is held past its limit."""

import codecs
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TextIO

from enginebuild_builder.inputs.data.records import MAX_RECORD, Columns, DataError, Records, too_long
from enginebuild_builder.system.files import LFS_POINTER


def open_text(path: Path) -> TextIO:
    binary: IO[bytes] | gzip.GzipFile = gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # noqa: SIM115
    start = binary.read(len(LFS_POINTER))
    binary.seek(0)
    if start == LFS_POINTER:
        binary.close()
        raise DataError("is a Git LFS pointer", "Run git lfs pull")
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return io.TextIOWrapper(binary, encoding="utf-16" if is_utf16 else "utf-8-sig")


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered from 1, each with its ending."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD + 1), ""), start=1):
            if len(line) > MAX_RECORD and not line.endswith("\n"):
                raise too_long(f"line {number}")
            # Files that were joined end to end keep their byte order marks.
            yield number, line.lstrip("\ufeff")


def read_text(path: Path, _: Columns) -> Records:
    """A row is a paragraph, or a line where no blank line divides the text."""
    if not _has_paragraphs(path):
        yield from ((f"line {number}", line) for number, line in lines_of(path))
        return
    paragraph, start = io.StringIO(), 1
    for number, line in lines_of(path):
        if line.strip():
            paragraph.write(line)
            if paragraph.tell() > MAX_RECORD + 1:
                raise too_long(f"the paragraph from line {start}")
        else:
            yield f"line {start}", paragraph.getvalue()
            paragraph, start = io.StringIO(), number + 1
    yield f"line {start}", paragraph.getvalue()


def _has_paragraphs(path: Path) -> bool:
    """Looks no further than the longest first paragraph."""
    characters, divided = 0, False
    for _, line in lines_of(path):
        if not line.strip():
            divided = characters > 0
        elif divided:
            return True
        elif (characters := characters + len(line)) > MAX_RECORD + 1:
            break
    return False
