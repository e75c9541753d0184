"""The importer, which turns nsys's raw .qdstrm into a report."""

import re
from collections.abc import Iterator

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Family, Trait
from nsysdoc.model.answer import Check, CheckStatus
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.record import Host, Record
from nsysdoc.model.terms import Verdict
from nsysdoc.model.trial import ReportState
from nsysdoc.nsys import changes

family = Family(85)


@family.rule(
    "importer-unusable",
    seen_as="`Importer error status`, exit 0 and only a .qdstrm file.",
    title="nsys's importer {trouble}, so the raw data never becomes a report",
    advice="Install what it lacks (libdw.so.1 is in libdw1 on Debian and Ubuntu, elfutils-libs on RHEL). The data is "
    "not lost: `QdstrmImporter -i X.qdstrm -o X.nsys-rep` of the same nsys version converts it, on any machine.",
)
def importer(seen: Evidence) -> Sign | None:
    if not seen.report_is(ReportState.STREAM_ONLY) or (seen.trial.exit_code or 0) < 0 or seen.trial.stall:
        return None
    install = seen.host.nsys
    error = install.importer_error
    missing = re.search(r"(\S+\.so[\w.]*): ", error)
    trouble = f"cannot load {missing[1]}" if missing else "cannot start" if error else "failed"
    broken = bool(install.importer_error_clean) or not install.importer
    return Sign(
        ["nsys exits 0 and leaves only a .qdstrm file", *([f"QdstrmImporter: {error}"] if error else [])],
        {"trouble": trouble if install.importer else "is missing"},
        [missing[1]] if missing and broken else [],
        list(_remedies(seen)),
        mechanism_seen=broken or bool(error),
        hopeless=broken,
    )


def _remedies(seen: Evidence) -> Iterator[Changes]:
    if seen.host.nsys.importer_error and not seen.host.nsys.importer_error_clean:
        yield changes.library_removals(seen.record, Edit.HIDE)
    for other in seen.host.other_installs:
        if other.importer and not other.importer_error:
            yield (Change(Edit.NSYS, value=other.path),)


@family.rule(
    "importer-complained",
    verdicts=[Verdict.INCOMPLETE_REPORT],
    seen_as="`Importation succeeded with non-fatal errors`, and the .qdstrm stays beside the report.",
    title="nsys's importer met errors in the raw data, so events may be missing from the report",
    advice="Keep the .qdstrm file, and trace less: one tracer's bad events can cost the others theirs. With JAX, "
    "leave out nvtx.",
    remedies=[(Change(Edit.UNTRACE, "nvtx"),)],
)
def complained(seen: Evidence) -> Sign | None:
    return Sign(_quoted(seen), mechanism_seen=True) if seen.trial.log.importer_said else None


def _quoted(seen: Evidence) -> list[str]:
    lines = [" ".join(text.split()) for text in seen.trial.log.importer_said.splitlines() if re.search("[a-z]", text)]
    telling = [text for text in lines[1:] if re.search(r"(?i)error|fail|wrong|cannot", text)] or lines[1:]
    return [f"the importer said: {text[:240]}" for text in dict.fromkeys((*lines[:1], *telling[:2]))]


@family.forewarn
def cannot_import(record: Record) -> Iterator[str]:
    own = record.host.nsys
    usable = [one for one in (own, *record.host.other_installs) if one.importer and not one.importer_error_clean]
    if own.version and not any(one.version == own.version for one in usable):
        trouble = f"cannot start ({own.importer_error_clean})" if own.importer else "is missing"
        cure = (
            "Install libdw1 (RHEL: elfutils-libs) before the run ends, or convert" if "libdw" in trouble else "Convert"
        )
        yield f"nsys's importer {trouble}, so this run will leave only a .qdstrm file. {cure} it on another machine."


@family.check(10)
def installs(host: Host) -> Iterator[Check]:
    for install in (host.nsys, *host.other_installs):
        used = install is host.nsys
        name, where = "nsys" if used else "other nsys", f"{install.version} at {install.path}"
        if not install.version:
            yield Check(name, CheckStatus.UNKNOWN, f"{install.path} does not tell its version")
        elif not install.importer or install.importer_error:
            trouble = f"cannot start: {install.importer_error}" if install.importer else "is not beside it"
            cure = "Install the library (Debian, Ubuntu: libdw1; RHEL: elfutils-libs)." if "libdw" in trouble else ""
            cure = cure or "Install Nsight Systems whole, or convert each .qdstrm elsewhere."
            status = CheckStatus.FAILURE if used else CheckStatus.WARNING
            yield Check(name, status, f"{where}; its importer {trouble}", cure)
        else:
            yield Check(name, CheckStatus.OK, f"{where}; its importer starts")


@family.trait
def error(host: Host) -> Iterator[Trait]:
    yield Trait("the importer's error", host.nsys.importer_error, 75)
