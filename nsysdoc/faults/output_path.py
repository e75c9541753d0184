"""A report that cannot go where -o says."""

import os

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Family
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.record import OutputState
from nsysdoc.model.trial import ReportState
from nsysdoc.nsys import output

family = Family(100)


@family.rule(
    "output-path",
    seen_as="Exit 0, and the report is at $TMPDIR/nsys-report-XXXX.nsys-rep.",
    title="The report cannot go where -o says: {trouble}",
    advice="nsys neither overwrites a report without `-f true` nor makes folders.",
)
def misplaced(seen: Evidence) -> Sign | None:
    if not seen.report_is(ReportState.ELSEWHERE):
        return None
    trouble, remedy = _trouble(seen)
    evidence = ["nsys exits 0 all the same, and puts the report in TMPDIR under a random name"]
    return Sign(evidence, {"trouble": trouble}, [f"-o {seen.host.output.path}"], [remedy], mechanism_seen=True)


def _trouble(seen: Evidence) -> tuple[str, Changes]:
    asked, pattern = seen.host.output, seen.command.value("output", output.DEFAULT)
    folder = os.path.dirname(asked.path)
    if asked.state is OutputState.EXISTS:
        return f"{asked.path} exists already", (Change(Edit.SET_FLAG, "force-overwrite", "true"),)
    if asked.varying_folder:
        flat = output.without_varying_folders(pattern)
        above = Change(Edit.MKDIR, os.path.dirname(output.without_varying_folders(asked.path)))
        renamed = Change(Edit.SET_FLAG, "output", flat)
        return f"the folder {folder} has a new name in each run", (renamed, above) if "/" in flat else (renamed,)
    if asked.state is OutputState.NO_FOLDER:
        return f"the folder {folder} does not exist", (Change(Edit.MKDIR, folder),)
    elsewhere = f"{output.literal(seen.host.spare_folder)}/{os.path.basename(pattern)}"
    return f"{folder} cannot be written to", (Change(Edit.SET_FLAG, "output", elsewhere),)
