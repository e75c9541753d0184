"""What `profile` says when a run went wrong. Imported only then."""

import contextlib
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.bundle.format import Packing
from nsysdoc.cli.present import show_bundle
from nsysdoc.commands.pack import try_pack
from nsysdoc.config import Settings
from nsysdoc.control.rescue import convert
from nsysdoc.experiment.history import History
from nsysdoc.experiment.verdict import diagnose
from nsysdoc.host import folders
from nsysdoc.host.inherited import Interrupts
from nsysdoc.model.record import Record
from nsysdoc.model.server import Script
from nsysdoc.model.trial import Report, ReportState, Trial
from nsysdoc.nsys.line import join
from nsysdoc.render.terminal import Screen


def has_news(record: Record, settings: Settings) -> bool:
    """False where nsys refused to start the app, has said why, and no rule knows more."""
    trial = record.trials[0]
    refused = bool(trial.exit_code) and not trial.app_started and not trial.cut_short
    return not refused or bool(History(record, settings).matches(trial))


def report_trouble(
    record: Record,
    settings: Settings,
    scratch: Path | None,
    packing: Packing,
    interrupts: Interrupts,
    say: Callable[[str], None],
    *,
    troubled: bool,
) -> Trial:
    """Returns the trial, with its report if one could be made after all."""
    trial, screen = record.trials[0], Screen(stderr=True)
    report = trial.report
    if report and report.state in (ReportState.STREAM_ONLY, ReportState.DAMAGED):
        record = replace(
            record, host=replace(record.host, output=folders.with_room_for(record.host.output, report.size))
        )
    if report and report.state is ReportState.STREAM_ONLY and not trial.cut_short:
        report = convert(report.path, record.host, interrupts.fd, say) or report
    if packing.include_report and scratch and report and report.size:
        with contextlib.suppress(OSError):
            (scratch / "reports").mkdir()
            shutil.copy(report.path, scratch / "reports")
    written = try_pack(record, settings, scratch, packing)
    if troubled:
        screen.line()
        screen.answer(diagnose(record, settings))
        screen.line()
        screen.field("Report", [_whereabouts(report, record)] * bool(record.command.nsys), width=8)
        if report and report.state is ReportState.STREAM_ONLY:
            target = report.path.removesuffix(".qdstrm") + ".nsys-rep"
            screen.line(join(["QdstrmImporter", "-i", report.path, "-o", target]), "cyan", indent=2)
        elif not trial.cut_short and (trial.stall or not (report and report.size)):
            screen.field("Next", ["find the cause by experiment, and a command that works:"], width=8)
            command = record.command
            words = (
                *command.assignments,
                command.nsys,
                command.verb,
                *(w for flag in command.flags for w in flag.words),
                *command.app,
            )
            words = command.outer.words if command.outer else words
            screen.line(join(("nsysdoc", "diagnose", *_server_options(record), "--", *words)), "cyan", indent=2)
    show_bundle(screen, written)
    return replace(trial, report=report)


def _server_options(record: Record) -> list[str]:
    script = record.server or Script()
    given = {"--health": script.health, "--ready": script.ready, "--warm-up": script.warm_up, "--load": script.load}
    return [word for option, value in given.items() if value for word in (option, value)]


def _whereabouts(report: Report | None, record: Record) -> str:
    version = record.host.nsys.version
    if report is None or report.state is ReportState.MISSING:
        return "none was written"
    return {
        ReportState.GOOD: f"saved as {report.path}",
        ReportState.ELSEWHERE: f"it is at {report.path}, not at {record.host.output.path}",
        ReportState.DAMAGED: f"{report.path} does not open",
        ReportState.STREAM_ONLY: f"only raw data, in {report.path}. Convert it anywhere with nsys {version}:",
    }[report.state]
