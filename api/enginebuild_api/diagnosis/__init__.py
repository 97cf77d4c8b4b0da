"""Names the cause of a failure from a log of any size."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cache, partial
from io import BufferedIOBase
from typing import BinaryIO

from enginebuild_api.advice import ADVICE
from enginebuild_api.diagnosis.causes import (
    AFTERMATH,
    CAUSES,
    HARMLESS,
    KILLED,
    NEWER_IMAGE,
    TACTIC_SKIPPED,
    UNREADABLE_CONFIG,
    Cause,
    Phrases,
)
from enginebuild_api.diagnosis.checks import remedy_for
from enginebuild_api.diagnosis.lines import RANK_TAG, lines_with
from enginebuild_api.errors import Reason
from enginebuild_api.protocol.redaction import redact
from enginebuild_api.protocol.report import PROGRESS_PREFIX, Failure

MAX_EVIDENCE = 400

# What kubectl's --prefix and --timestamps, the container runtime, Compose and torchrun put before a line.
_PREFIXES = re.compile(
    r"^(?:\[pod/\S+\] |\d{4}-\d\d-\d\dT[\d:.]+(?:Z|[+-][\d:]+) (?:std(?:out|err) [FP] )?|[\w.-]+ +\| |\[rank\d+\]: ?)+"
)
_RANKS = re.compile(rf"{RANK_TAG.pattern}|\[(?:rank|RANK|Rank) ?(\d{{1,6}})\]|^ ?(\d{{1,4}}): (?!\[\w+\.cpp)")
_CLOSING_RANK = re.compile(r"(?:noticed that process rank|invoked on rank|Process name: +\[\S+,) ?(\d{1,6})")
# A line's level is that of its first marker. NCCL logs its errors as WARN.
_LEVEL = re.compile(
    r"(?P<quiet>\[(?:[WIVD]|(?i:warn|warning|info|debug|trace|verbose))\]|\b(?:WARNING|INFO|DEBUG)\b|(?<!NCCL )\bWARN\b"
    r"|Warning:|^warning:|^\[?[WI]\d{3,4} |\b(?:Input|Output) \[Text)"
    r"|\[[EF]\]|\b(?:ERROR|FATAL|CRITICAL)\b|(?:Error|Exception):"
)
_CODE = re.compile(r"\s+(?:raise|assert|except|if|return|File|warnings\.warn|logger\.\w+)\b|\d+ +0x[0-9a-f]+ |\++ ")
_CRASH = re.compile(
    r"^[\w.]*(?:Error|Exception)(?::|$)|Assertion.* failed|what\(\):|Error Code \d|Segmentation fault|Bus error"
)
_ERROR = re.compile(r"\[[EF]\]|\b(?:ERROR|FATAL)\b|(?:Error|Exception|\berror):")
_SHELL_KILLED = re.compile(r"^Killed$|\d Killed\b|\]Killed$")
# The builder's final line, which starts with the reason.
_VERDICT = re.compile(rf"({'|'.join(ADVICE)}): ")
# In that line, each failed check's name starts a sentence or follows the previous check's detail.
_CHECK = re.compile(r"(?<= )([a-z][a-z0-9-]*): ")
_HINTS = (UNREADABLE_CONFIG, *(cause.after for cause in CAUSES if cause.after))
_UNKNOWN = Cause(Reason.BUILD_FAILED)


class _Weight(IntEnum):
    """The first line of the greatest weight is the cause."""

    AFTERMATH = auto()
    ERROR = auto()
    # TensorRT ran out of memory while it tried a tactic, and went on to the next.
    RECOVERED = auto()
    # An unknown crash, or a lost peer. Either can cause the other, so the earlier counts.
    CRASH = auto()
    KILL = auto()
    KNOWN = auto()
    VERDICT = auto()


@dataclass(frozen=True)
class _Clue:
    cause: Cause
    line: str
    position: int
    rank: int | None


def diagnose(chunks: Iterable[bytes]) -> Failure:
    """The first real cause in a log. Chunks may be lines, with their line ends, or end anywhere."""
    reader = _Reader()
    for line in lines_with(_keywords(), chunks):
        reader.read(line)
    return reader.failure()


def diagnose_file(file: BinaryIO | BufferedIOBase) -> Failure:
    return diagnose(iter(partial(file.read, 1 << 20), b""))


def diagnose_text(text: str) -> Failure:
    return diagnose([text.encode(errors="replace")])


def diagnose_exit(status: int | None, found: Failure) -> Failure:
    """Adds what a program's exit status says to what its output did."""
    no_own_cause = found.reason in (Reason.BUILD_FAILED, Reason.COMMUNICATION_FAILED)
    if status in (-9, 137) and no_own_cause and not is_kill(found):
        return diagnose_text("exited on signal 9").replace(evidence=None, rank=found.rank)
    return found


def is_kill(failure: Failure) -> bool:
    """Whether a process was killed, for a reason that only the kernel or Kubernetes knows."""
    return failure.remedy == KILLED.remedy


class _Reader:
    def __init__(self) -> None:
        self._clues: dict[_Weight, _Clue] = {}
        self._hints: set[Phrases] = set()
        self._closing_rank: int | None = None

    def read(self, raw: str) -> None:
        line = _PREFIXES.sub("", RANK_TAG.sub("", raw).lstrip("\ufeff\ufffd")).rstrip()
        lower = line.lower()
        self._hints.update(hint for hint in _HINTS if lower in hint)
        if self._closing_rank is None and (closing := _CLOSING_RANK.search(line)):
            self._closing_rank = int(closing[1])
        known = self._clues.get(_Weight.KNOWN)
        if known and known.cause.reason is Reason.GPU_OUT_OF_MEMORY and _recovers(known, raw):
            self._clues.setdefault(_Weight.RECOVERED, self._clues.pop(_Weight.KNOWN))
        if verdict := _VERDICT.match(line):
            self._read_verdict(Reason(verdict[1]), line, raw)
        elif not known and not _is_harmless(line, lower) and (found := self._weigh(line, lower)):
            weight, cause, position = found
            self._clues.setdefault(weight, _Clue(cause, line, position, _rank_in(raw)))

    def _read_verdict(self, reason: Reason, line: str, raw: str) -> None:
        if reason is not Reason.BUILD_FAILED:
            alike = (cause for cause in CAUSES if cause.reason is reason and line.lower() in cause.phrases)
            cause = next(alike, Cause(reason))
            if reason is Reason.VALIDATION_FAILED:
                cause = Cause(reason, remedy=remedy_for(_CHECK.findall(line)))
            self._clues.setdefault(_Weight.VERDICT, _Clue(cause, line, 0, _rank_in(raw)))

    def _weigh(self, line: str, lower: str) -> tuple[_Weight, Cause, int] | None:
        for cause in CAUSES:
            position = cause.phrases.find(lower)
            if position is not None and (not cause.after or cause.after in self._hints):
                if cause is KILLED:
                    return _Weight.KILL, cause, position
                lost_peer = cause.reason is Reason.COMMUNICATION_FAILED and cause.retryable is None
                return _Weight.CRASH if lost_peer else _Weight.KNOWN, cause, position
        if _SHELL_KILLED.search(line):
            return _Weight.KILL, KILLED, 0
        if lower in AFTERMATH:
            return _Weight.AFTERMATH, _UNKNOWN, 0
        if found := _CRASH.search(line):
            return _Weight.CRASH, _UNKNOWN, found.start()
        found = _ERROR.search(line)
        return (_Weight.ERROR, _UNKNOWN, found.start()) if found else None

    def failure(self) -> Failure:
        clue = self._clues[max(self._clues)] if self._clues else None
        cause = clue.cause if clue else _UNKNOWN
        advice = ADVICE[cause.reason]
        remedy = cause.remedy or advice.remedy
        may_be_too_old = cause is _UNKNOWN or cause.reason is Reason.UNSUPPORTED_MODEL
        if clue and may_be_too_old and UNREADABLE_CONFIG in self._hints:
            remedy += f" The image's transformers could not read the model's config, and may be too old. {NEWER_IMAGE}"
        return Failure(
            reason=cause.reason,
            message=f"{cause.meaning or advice.meaning.removesuffix(', or certainly would')}.",
            rank=clue.rank if clue and clue.rank is not None else self._closing_rank,
            retryable=advice.retryable if cause.retryable is None else cause.retryable,
            evidence=clue and excerpt(clue.line, clue.position),
            remedy=remedy,
        )


def excerpt(line: str, position: int = 0) -> str:
    """A line as evidence: printable, without credentials, and cut to the part around a position."""
    line = "".join(char if char.isprintable() else " " for char in line)
    # It is redacted before it is cut, since a cut could part a secret from the name that gives it away.
    position, line = len(redact(line[:position])), redact(line)
    start = max(0, min(position - MAX_EVIDENCE // 3, len(line) - MAX_EVIDENCE))
    return line[start : start + MAX_EVIDENCE].strip()


def _is_harmless(line: str, lower: str) -> bool:
    if "detailed export error" in lower:  # ModelOpt logs this failure as a warning.
        return False
    level = _LEVEL.search(line)
    return bool((level and level["quiet"]) or _CODE.match(line) or lower in HARMLESS or PROGRESS_PREFIX in line)


def _recovers(clue: _Clue, raw: str) -> bool:
    return "Error Code" in clue.line and raw.lower() in TACTIC_SKIPPED and _rank_in(raw) == clue.rank


def _rank_in(line: str) -> int | None:
    """The last tag's, because a rank's line can start in the middle of another's."""
    tags = _RANKS.findall(line)
    return int("".join(tags[-1])) if tags else None


@cache
def _keywords() -> list[bytes]:
    """Few words, of which every line that matters has one. Each costs a pass over the log."""
    words = ["error", "exception", "fail", "fatal", "[e]", "[f]", "fault", "kill", "not ", "memory", "support"]
    words += ["match", "exceed", "invalid", "unable", "must ", "rank", "nccl", "connect", "space", "version"]
    words += [f"{reason.lower()}: " for reason in ADVICE if not any(word in reason.lower() for word in words)]
    for phrases in (*(cause.phrases for cause in CAUSES), *_HINTS, TACTIC_SKIPPED, AFTERMATH):
        for parts in phrases.parts:
            if not any(word in part for word in words for part in parts):
                words.append(max(parts, key=len))
    return [word.encode() for word in words]
