"""A capture range or a delay that never lets collection begin."""

from collections.abc import Iterator

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import Family
from nsysdoc.model.command import Change, Changes, Edit
from nsysdoc.model.record import Record
from nsysdoc.model.terms import Verdict
from nsysdoc.model.trial import ReportState
from nsysdoc.nsys import flags

family = Family(110)


def _never_collected(seen: Evidence) -> bool:
    return (
        seen.trial.app_started
        and not (seen.trial.log.collected or seen.trial.missed_ready)
        and seen.report_is(ReportState.MISSING)
    )


@family.rule(
    "capture-range-never-starts",
    verdicts=[Verdict.NO_REPORT],
    seen_as="`No reports were generated`, with --capture-range.",
    title="The capture range ({kind}) never started, so nothing was collected",
    advice="For cudaProfilerApi the program must call cudaProfilerStart (torch.cuda.profiler.start()). For nvtx the "
    "name in -p must match, and PyTorch's ranges need NSYS_NVTX_PROFILER_REGISTER_ONLY=0.",
)
def capture_range(seen: Evidence) -> Sign | None:
    if not _never_collected(seen) or not flags.has_capture_range(seen.command):
        return None
    kind = seen.command.value("capture-range")
    remedies: list[Changes] = []
    if kind == "nvtx":  # nsys matches only registered strings by default, and PyTorch's ranges are not
        remedies.append((Change(Edit.APP_VARIABLE, "NSYS_NVTX_PROFILER_REGISTER_ONLY", "0"),))
    own = ("capture-range", "capture-range-end", "nvtx-capture", "hotkey-capture")
    remedies.append(tuple(Change(Edit.UNSET_FLAG, name) for name in own if seen.command.value(name)))
    evidence = ["the program ended while nsys still waited for the range"]
    return Sign(evidence, {"kind": kind}, [f"--capture-range={kind}"], remedies, mechanism_seen=True)


@family.rule(
    "starts-too-late",
    verdicts=[Verdict.NO_REPORT],
    seen_as="Exit 0, no message and no file, with --delay or --start-later.",
    title="Your program ended before {flag} let collection begin",
    advice="Start collecting sooner.",
)
def late_start(seen: Evidence) -> Sign | None:
    name = "start-later" if seen.command.value("start-later") == "true" else "delay"
    if not _never_collected(seen) or not (name == "start-later" or flags.seconds_of(seen.command, name)):
        return None
    evidence = [f"the program ran for about {seen.trial.seconds_in_app:.1f} s"]
    flag = f"--{name}={seen.command.value(name)}"
    return Sign(evidence, {"flag": flag}, remedies=[(Change(Edit.UNSET_FLAG, name),)], mechanism_seen=True)


@family.rule(
    "window-not-reached",
    verdicts=[Verdict.INCONCLUSIVE],
    explains=False,
    seen_as="A program that never ends was stopped before its capture range or delay came.",
    title="Collection had not begun when the program was stopped, so there was no report to check",
    advice="Use --observe SECONDS to watch until the capture range or delay has come.",
)
def window_not_reached(seen: Evidence) -> Sign | None:
    stopped = seen.trial.stop_reason and not seen.trial.unserved
    return Sign(mechanism_seen=True) if stopped and _never_collected(seen) else None


@family.forewarn
def ends_this_rank(record: Record) -> Iterator[str]:
    command, rank = record.command, record.host.rank
    timed = flags.seconds_of(command, "duration") > 0
    ranged = flags.has_capture_range(command) and "shutdown" in command.value("capture-range-end", "stop-shutdown")
    if rank and rank.size > 1 and (timed or ranged) and command.value("kill").lower() != "none":
        end = "--duration is over" if timed else "the capture range ends"
        yield f"when {end}, nsys ends this rank, and its peers wait for it or are killed. Add --kill=none."
