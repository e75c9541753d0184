"""Reading what users send: a bundle, nsys's raw logs, or what it printed."""

import codecs
import io
import json
import posixpath
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

import msgspec
from msgspec.structs import replace

from nsysdoc.bundle import archives, format, recordings, upgrade
from nsysdoc.errors import BundleError
from nsysdoc.experiment.console_text import tells_something
from nsysdoc.faults.core.replay import replayed
from nsysdoc.model.record import Record
from nsysdoc.model.terms import Phase
from nsysdoc.model.trial import LogFacts, Trial
from nsysdoc.nsys.log import LogReader
from nsysdoc.nsys.sent_log import MAX_PROCESSES, SentLog

T = TypeVar("T")
MAX_LINE = 1 << 16
MAX_TRIALS = 1000
_RECORDING = re.compile(rf"(?:^|/)trials/(\d{{1,4}})/{re.escape(format.RECORDING)}$")
_SNIFF = 1 << 16
_PRINTED_LINES, _PRINTED_WIDTH, _MAX_PRINTED = 5000, 1000, 64  # so many lines from each end of so many files

_DAMAGE = (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, RecursionError, TypeError, AttributeError)


@dataclass(frozen=True)
class Received:
    """A bundle has a record; anything else has logs, or what nsys printed."""

    path: Path
    record: Record | None = None
    logs: tuple[LogReader, ...] = ()
    printed: tuple[str, ...] = ()

    @property
    def has_cli(self) -> bool:
        return any(log.is_of_cli for log in self.logs)

    @property
    def cli_log(self) -> LogFacts:
        """Of the first run."""
        facts = (
            [trial.log for trial in self.record.trials]
            if self.record
            else [log.facts() for log in self.logs if log.is_of_cli]
        )
        return facts[0] if facts else LogFacts()


def read(path: Path) -> Received:
    documents: dict[str, bytes] = {}
    logs: list[LogReader] = []
    printed: list[str] = []
    recorded: dict[int, bytes] = {}
    if path.name in format.DOCUMENTS and path.is_file():  # some quote a few lines of a log, which would mislead
        raise BundleError(f"{path} is only one part of a bundle", "Name the .tar.gz, or the folder that it unpacks to.")
    try:
        for name, file in archives.members(path):
            if posixpath.basename(name) in (format.MANIFEST, format.RECORD):
                if len(documents) >= 2:
                    raise BundleError(f"{path} holds more than one bundle", "Name each bundle by itself.")
                documents[posixpath.basename(name)] = _whole(path, name, file)
            elif number := _RECORDING.search(name):
                recorded[int(number[1])] = file.read(recordings.MAX_BYTES + 1)
                if sum(map(len, recorded.values())) > recordings.MAX_BYTES:
                    raise BundleError(f"{path}: its recordings are larger than {recordings.MAX_BYTES >> 20} MB")
            elif format.MANIFEST not in documents and posixpath.basename(name) not in format.DOCUMENTS:
                _read_text(file, logs, printed)
    except Exception as error:
        raise archives.as_bundle_error(path, error) or error from None
    if format.MANIFEST in documents and (format.RECORD in documents or not logs):
        version = _decode(path, format.MANIFEST, documents, _Version).format
        record = _record(path, documents, version)
        trials = tuple(_replayed(path, trial, recorded, version) for trial in record.trials)
        return Received(path, replace(record, trials=trials))
    if not logs and not printed:
        raise BundleError(
            f"{path} holds neither a bundle nor a log of nsys, no traceback, and nothing that nsys is known to print",
            "Logs are named nsight-sys-PID.log. For a report or a trace, use `nsysdoc analyze`.",
        )
    return Received(path, logs=tuple(logs), printed=tuple(printed))


def _replayed(path: Path, trial: Trial, recorded: dict[int, bytes], version: int) -> Trial:
    """What was concluded at the time stands without a recording, and for a program whose waits format 2 left out."""
    if trial.number not in recorded:
        return replace(trial, recording=None)
    try:
        data = recorded[trial.number]
        trial = replace(
            trial, recording=recordings.decode(data, upgrade.recording_of_format_2 if version == 2 else bytes)
        )
        was_looked_at = trial.snapshot and trial.snapshot.phase is Phase.APP_RUN
        return trial if version == 2 and was_looked_at else replayed(trial)
    except _DAMAGE as error:
        raise BundleError(
            f"{path} is damaged: the recording of trial {trial.number}: {error}", "Ask for it again."
        ) from None


def _whole(path: Path, name: str, file: IO[bytes]) -> bytes:
    data = file.read(archives.MAX_READ + 1)
    if len(data) > archives.MAX_READ:
        raise BundleError(f"{path}: {name} is larger than {archives.MAX_READ >> 20} MB")
    return data


class _Version(msgspec.Struct):
    format: int


def _record(path: Path, documents: dict[str, bytes], version: int) -> Record:
    if version > format.VERSION:
        raise BundleError(
            f"{path} has format {version}, newer than this nsysdoc, which reads up to {format.VERSION}",
            "Upgrade nsysdoc.",
        )
    record = _decode(path, format.RECORD, documents, Record, upgrade.record_of_format_2 if version == 2 else bytes)
    numbered = [trial.number for trial in record.trials] == list(range(1, len(record.trials) + 1))
    if version < 1 or not numbered or len(record.trials) > MAX_TRIALS:
        raise BundleError(f"{path} is damaged: its format or its trials are not numbered as nsysdoc does it")
    return record


def _decode(
    path: Path, name: str, documents: dict[str, bytes], shape: type[T], upgraded: Callable[[bytes], bytes] = bytes
) -> T:
    if name not in documents:
        raise BundleError(f"{path} is damaged: it has no {name}", "Ask for it again.")
    try:
        return msgspec.json.decode(upgraded(documents[name].removeprefix(codecs.BOM_UTF8)), type=shape)
    except _DAMAGE as error:
        raise BundleError(f"{path} is damaged: {name}: {error}", "Ask for it again.") from None


def _read_text(file: IO[bytes], logs: list[LogReader], printed: list[str]) -> None:
    """Adds to one of the lists, if the file is a log or nsys's terminal output. Each is known by its content."""
    with io.BufferedReader(cast(io.RawIOBase, file), _SNIFF) as buffered:
        start = buffered.peek(_SNIFF)
        encoding = json.detect_encoding(start)  # Windows saves a terminal's text as UTF-16
        head = start.decode(encoding, errors="replace")
        if head.startswith("# Nsight Systems") or head.count("\0") > 100:  # a post quotes only a few lines
            return
        text, log = io.TextIOWrapper(buffered, encoding, errors="replace"), SentLog()
        first: list[str] = []
        last: deque[str] = deque(maxlen=_PRINTED_LINES)
        while line := text.readline(MAX_LINE):
            log.feed(line)
            if len(logs) + len(log.readers) > MAX_PROCESSES:
                raise BundleError(f"the logs are of more than {MAX_PROCESSES} processes", "Ask for those of one run.")
            if not log.readers:
                (first if len(first) < _PRINTED_LINES else last).append(line[:_PRINTED_WIDTH].rstrip())
    logs += log.readers
    if not log.readers and len(printed) < _MAX_PRINTED and tells_something(whole := "\n".join((*first, *last))):
        printed.append(whole)
