"""Finds the few lines of a log that are worth reading, without Python code running for each of the others."""

import re
from collections.abc import Iterable, Iterator, Sequence

# mpirun's --tag-output: [1,0]<stderr>: or [prterun-host-7@1,0]<stderr>:
RANK_TAG = re.compile(r"\[[^\[\],\s]{1,80},(\d{1,6})\]<std(?:out|err|diag)>: ?")

_BLOCK = 1 << 20
_LONGEST = 4096
# Of a longer line: its start, which has the level and the rank, and this much on each side of a keyword.
_HEAD, _AROUND = 160, 1024
# Where long lines are thick with keywords, only this many parts at each end of a block are read.
_WINDOWS = 8
_LETTERS = frozenset(b"abcdefghijklmnopqrstuvwxyz")
_NOT_LETTERS = bytes(byte for byte in range(256) if byte not in _LETTERS)
_ESCAPES = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_RETURNS = bytes.maketrans(b"\r", b"\n")


def lines_with(keywords: Sequence[bytes], chunks: Iterable[bytes]) -> Iterator[str]:
    """The lines that hold a lower-case keyword, in order. Chunks may end anywhere."""
    for block in _blocks(chunks):
        text = _ESCAPES.sub(b"", _without_repeats(block))
        lower = text.lower()
        spans = {span for keyword in _possible(keywords, lower) for span in _spans(lower, keyword)}
        windows = sorted(span for span in spans if span[1] > span[0])
        for line_start, start, end in sorted(spans.difference(windows[_WINDOWS:-_WINDOWS])):
            line = text[start:end]
            if start > line_start:
                # Half a token would escape redaction, so the word that was cut goes.
                line = text[line_start : line_start + _HEAD] + b" ... " + line[line.find(b" ", 0, _AROUND) + 1 :]
            yield line.decode(errors="replace")


def _blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Whole lines, where lines are short. Without its NULs, UTF-16 reads as ASCII."""
    pending = b""
    for chunk in chunks:
        for offset in range(0, len(chunk), _BLOCK):
            pending += chunk[offset : offset + _BLOCK].translate(_RETURNS, b"\0")
            if len(pending) < _BLOCK:
                continue
            cut = pending.rfind(b"\n") + 1
            if len(pending) - cut <= _LONGEST:
                yield pending[:cut]
                pending = pending[cut:]
            else:
                yield pending
                pending = pending[cut : cut + _HEAD] + b" ... " + pending[-_AROUND:].split(b" ", 1)[-1]
    yield pending


def _without_repeats(block: bytes) -> bytes:
    """Of lines that differ only in their numbers, the first and the last. A huge log is mostly such lines."""
    shapes = block.translate(None, b"0123456789abcdef").split(b"\n")
    numbers = range(len(shapes))
    last = dict(zip(shapes, numbers, strict=True))
    if len(last) > len(shapes) // 2:
        return block
    first = dict(zip(reversed(shapes), reversed(numbers), strict=True))
    lines = block.split(b"\n")
    return b"\n".join(lines[number] for number in sorted({*first.values(), *last.values()}))


def _possible(keywords: Sequence[bytes], text: bytes) -> list[bytes]:
    """Rules keywords out by the text's letters alone, of which binary noise and padding have few."""
    letters = text.translate(None, _NOT_LETTERS)
    absent = {letter for letter in _LETTERS if letter not in letters}
    return [word for word in keywords if absent.isdisjoint(word) and word.translate(None, _NOT_LETTERS) in letters]


def _spans(text: bytes, keyword: bytes) -> Iterator[tuple[int, int, int]]:
    """For each place of the keyword: where its line starts, and the part of that line to read."""
    position = line_start = line_end = 0
    while (found := text.find(keyword, position)) >= 0:
        if found >= line_end:
            line_start = text.rfind(b"\n", 0, found) + 1
            line_end = end if (end := text.find(b"\n", found)) >= 0 else len(text)
        if line_end - line_start <= _LONGEST:
            position = line_end
            yield line_start, line_start, line_end
        else:
            # On a grid, so that neighbouring keywords share one span.
            cell = found - (found - line_start) % _AROUND
            position = min(cell + _AROUND, line_end)
            yield line_start, max(line_start, cell - _AROUND), min(line_end, cell + 2 * _AROUND)
