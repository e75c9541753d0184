"""Reading what users send: a bundle, or nsys's raw logs."""

import codecs
import io
import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar

import msgspec
from msgspec.structs import replace

from nsysdoc.bundle import archives, format, recordings
from nsysdoc.errors import BundleError
from nsysdoc.faults.core.replay import replayed
from nsysdoc.model.record import Record
from nsysdoc.model.trial import LogFacts, Trial
from nsysdoc.nsys.log import HEADER, LogReader

T = TypeVar("T")
MAX_LINE = 1 << 16
MAX_TRIALS = 1000
_RECORDING = re.compile(rf"(?:^|/)trials/(\d{{1,4}})/{re.escape(format.RECORDING)}$")
_SNIFF = 1 << 16


@dataclass(frozen=True)
class Received:
    """A bundle has a record; anything else has logs."""

    path: Path
    record: Record | None = None
    logs: tuple[LogReader, ...] = ()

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
            elif format.MANIFEST not in documents and (log := _log(file)):
                logs.append(log)
    except Exception as error:
        raise archives.as_bundle_error(path, error) or error from None
    if format.MANIFEST in documents and (format.RECORD in documents or not logs):
        record = _record(path, documents)
        return Received(path, replace(record, trials=tuple(_replayed(path, t, recorded) for t in record.trials)))
    if not logs:
        raise BundleError(
            f"{path} holds neither a bundle nor a log of nsys",
            "Logs are named nsight-sys-PID.log. For a report or a trace, use `nsysdoc analyze`.",
        )
    return Received(path, logs=tuple(logs))


def _replayed(path: Path, trial: Trial, recorded: dict[int, bytes]) -> Trial:
    """Without a recording, as in format 1, what was concluded at the time stands."""
    if trial.number not in recorded:
        return replace(trial, recording=None)
    try:
        return replayed(replace(trial, recording=recordings.decode(recorded[trial.number])))
    except (msgspec.DecodeError, ValueError, LookupError, ArithmeticError, RecursionError) as error:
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


def _record(path: Path, documents: dict[str, bytes]) -> Record:
    version = _decode(path, format.MANIFEST, documents, _Version).format
    if version > format.VERSION:
        raise BundleError(
            f"{path} has format {version}, newer than this nsysdoc, which reads up to {format.VERSION}",
            "Upgrade nsysdoc.",
        )
    record = _decode(path, format.RECORD, documents, Record)
    numbered = [trial.number for trial in record.trials] == list(range(1, len(record.trials) + 1))
    if version < 1 or not numbered or len(record.trials) > MAX_TRIALS:
        raise BundleError(f"{path} is damaged: its format or its trials are not numbered as nsysdoc does it")
    return record


def _decode(path: Path, name: str, documents: dict[str, bytes], shape: type[T]) -> T:
    if name not in documents:
        raise BundleError(f"{path} is damaged: it has no {name}", "Ask for it again.")
    try:
        return msgspec.json.decode(documents[name].removeprefix(codecs.BOM_UTF8), type=shape)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise BundleError(f"{path} is damaged: {name}: {error}", "Ask for it again.") from None


def _log(file: IO[bytes]) -> LogReader | None:
    """Known by content. Windows may have made it UTF-16, and changed its line ends."""
    start = file.read(_SNIFF)
    encoding = "utf-8-sig"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start[:200].count(0) > 60:
        encoding = "utf-16-le" if start[0] else "utf-16-be"
    text = start.decode(encoding, errors="replace")
    if not HEADER.search(text) or text.startswith("# Nsight Systems"):  # a post quotes only a few lines
        return None
    reader = LogReader()
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("replace"), translate=True)
    pending, data = "", start
    while data:
        *lines, pending = (pending[:MAX_LINE] + decoder.decode(data)).split("\n")
        for line in lines:
            reader.feed(line)
        data = file.read(1 << 20)
    pending += decoder.decode(b"", final=True)
    reader.feed(pending)
    reader.cut_off = bool(pending.strip())
    return reader if reader.records else None
