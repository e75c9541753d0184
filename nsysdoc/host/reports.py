"""Whether nsys really left a report. Its exit code says nothing about that."""

import os
from pathlib import Path

from nsysdoc.model.trial import LogFacts, Report, ReportState
from nsysdoc.nsys.layout import REPORT_END, REPORT_START


def find_report(folder: Path, log: LogFacts) -> Report:
    """`folder` is a trial's own, so whatever has a size in it is new."""
    here = [path for path in sorted(folder.rglob("*.nsys-rep")) if path.stat().st_size]
    if here:
        return inspect(str(here[0]))
    for path in filter(os.path.isfile, log.reports):
        return Report(ReportState.ELSEWHERE, path, os.path.getsize(path))
    for path in map(str, folder.rglob("*.qdstrm")):
        return Report(ReportState.STREAM_ONLY, path, os.path.getsize(path))
    return Report(ReportState.MISSING)


def inspect(path: str) -> Report:
    try:
        with open(path, "rb") as file:
            start = file.read(len(REPORT_START))
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - len(REPORT_END), 0))
            whole = start == REPORT_START and file.read() == REPORT_END
    except OSError as error:
        return Report(ReportState.MISSING, path, detail=str(error.strerror))
    return Report(ReportState.GOOD, path, size) if whole else Report(ReportState.DAMAGED, path, size, "it is cut off")
