"""Opening a trace, whatever its kind. Each is known by its content, not its name."""

import contextlib
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from nsysdoc.errors import TraceError
from nsysdoc.nsys.layout import REPORT_START
from nsysdoc.trace.timeline import Timeline

MAX_UNPACKED = 64 << 30
_HINT = "It reads .nsys-rep reports, their SQLite exports and PyTorch traces, plain or gzipped."
_EXPORT_SECONDS = 4 * 3600.0


class _Source:
    """A file, unpacked if need be. Where gzip's data breaks off, it simply ends."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self.packed = file.peek(2)[:2] == b"\x1f\x8b"
        self.problem = ""
        self._stream: io.BufferedIOBase = gzip.GzipFile(fileobj=file) if self.packed else file
        self._name, self._total, self.start = name, 0, b""
        self.start = self.read(4096)

    def read(self, size: int) -> bytes:
        pieces, self.start = [self.start[:size]], self.start[size:]
        size -= len(pieces[0])
        try:
            while size > 0 and not self.problem and (piece := self._stream.read1(size)):
                pieces.append(piece)
                size, self._total = size - len(piece), self._total + len(piece)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            self.problem = f"gzip: {error}"
        if self._total > MAX_UNPACKED:
            raise TraceError(f"{self._name} holds more than {MAX_UNPACKED >> 30} GB")
        return b"".join(pieces)


def load(path: Path, nsys: str | None) -> Timeline:
    try:
        with path.open("rb") as file:
            source = _Source(file, str(path))
            trace = _read(source, path, nsys)
    except OSError as error:
        raise TraceError(f"cannot read {path}: {error.strerror}", _HINT) from None
    trace.census.cut_off = trace.census.cut_off or source.problem
    return trace


def _read(source: _Source, path: Path, nsys: str | None) -> Timeline:
    start = source.start
    if start.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] in (b"{", b"["):
        from nsysdoc.trace.read_torch import read_torch

        return read_torch(source.read, str(path))
    if start.startswith((b"SQLite format 3\0", REPORT_START)):
        from nsysdoc.trace.export import opened
        from nsysdoc.trace.read_sqlite import read_export

        with _as_export(source, path, nsys) as database, opened(database, str(path)) as export:
            return read_export(export, str(path))
    if path.suffix == ".qdstrm":
        raise TraceError(
            f"{path} is raw data, not yet a report", "Convert it: QdstrmImporter -i X.qdstrm -o X.nsys-rep"
        )
    if start[257:262] == b"ustar":
        raise TraceError(f"{path} is an archive, not a trace", "For a bundle or logs, use `nsysdoc explain`.")
    raise TraceError(f"{path} is {'not a trace' if start else 'empty'}", _HINT)


@contextlib.contextmanager
def _as_export(source: _Source, path: Path, nsys: str | None) -> Iterator[Path]:
    """A report is always exported afresh: a .sqlite beside it may be that of an earlier run."""
    is_report = source.start.startswith(REPORT_START)
    if not is_report and not source.packed and path.is_file():
        yield path
        return
    from nsysdoc.host import folders, installs, reports

    with folders.scratch(folders.spare_folder(os.environ)) as scratch:
        own = scratch / ("report.nsys-rep" if is_report else "export.sqlite")
        if source.packed or not path.is_file():
            with own.open("wb") as copy:
                copy.writelines(iter(lambda: source.read(1 << 20), b""))
        else:
            own.symlink_to(path.resolve())  # nsys goes by the name
        if is_report:
            program = installs.full_path(installs.find_nsys(nsys, os.environ), os.environ)
            if problem := reports.export(program, own, scratch / "export.sqlite", os.environ, _EXPORT_SECONDS):
                hint = "A report that is cut off cannot be read, and one from a newer nsys needs that nsys (--nsys)."
                raise TraceError(f"nsys cannot export {path}: {problem}", hint)
        yield scratch / "export.sqlite"
