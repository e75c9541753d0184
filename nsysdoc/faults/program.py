"""The user's program: when it is stuck, when it need not be watched any longer, and when it fails by itself."""

import re
import signal
from collections.abc import Iterator

from nsysdoc.faults.core.evidence import Evidence, Sign, last_lines
from nsysdoc.faults.core.family import Condition, Family
from nsysdoc.faults.core.moment import CLOSED_WAITS, Moment, own_threads
from nsysdoc.model.process import Role, Sample, Wait, fatal_signal, has_signal
from nsysdoc.model.terms import Phase, Verdict
from nsysdoc.model.trial import StopReason, Trial
from nsysdoc.nsys import launchers

family = Family(80)
DEADLOCK, STOPPED = family.stall("deadlock"), family.stall("stopped")
_UNTIMED = {*CLOSED_WAITS, Wait.INPUT, Wait.EVENT, Wait.OUTSIDE}
# A program that handles one of these may be waiting for it.
_WAKING = (signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGIO)
_STILL = (StopReason.QUIET, StopReason.WAITING)


def _deadlocked(now: Moment) -> bool:
    """Whether every thread waits for another one of them, and none has run since the last sample."""
    switches = {thread.tid: thread.switches for process in now.previous.processes for thread in process.threads}
    threads = [t for process in now.watched for t in (process.threads if now.starting else own_threads(process))]
    return (
        now.waits is not None
        and any(thread.wait in (Wait.LOCK, Wait.PIPE) for thread in threads)
        and all(thread.wait in CLOSED_WAITS and switches.get(thread.tid) == thread.switches for thread in threads)
        and not any(has_signal(process.signals.caught, number) for process in now.watched for number in _WAKING)
    )


@family.in_session
def deadlock_at_start(now: Moment) -> Iterator[Condition]:
    if now.starting and now.idle and _deadlocked(now):
        yield Condition(DEADLOCK, now.limits.proof, proven=True)


@family.in_program
def cannot_go_on(now: Moment) -> Iterator[Condition]:
    if _deadlocked(now):
        yield Condition(DEADLOCK, now.limits.proof, proven=True)
    elif now.waits and Wait.STOPPED in now.waits and now.waits <= {Wait.STOPPED, *CLOSED_WAITS}:
        yield Condition(STOPPED, now.limits.waiting)


@family.in_program
def seen_enough(now: Moment) -> Iterator[Condition]:
    limits = now.limits
    if now.quiet:
        listeners = [app for app in now.watched if app.listens and app.name not in launchers.PROGRAMS]
        untimed = now.waits is not None and now.waits <= _UNTIMED
        if now.sample.phase is Phase.APP_EXIT or now.criteria.awaits_ready:
            pass
        elif any(app.threads and app.threads[0].wait in (Wait.POLL, Wait.EVENT) for app in listeners):
            yield Condition(StopReason.SERVING, limits.serving)
        elif untimed and Wait.INPUT in (now.waits or ()):
            yield Condition(StopReason.INPUT, limits.serving)
        elif listeners or untimed:
            yield Condition(StopReason.WAITING, limits.waiting)
        yield Condition(StopReason.QUIET, limits.quiet)
    working = now.progress.within((now.sample.at - now.phase_began) / 3, now.sample.at)
    yield Condition(StopReason.WORKING if working else StopReason.BUSY, limits.busy, since=now.phase_began)


@family.rule(
    "app-fails-alone",
    verdicts=[Verdict.APP_PROBLEM],
    seen_as="The program fails or deadlocks in the same way without nsys.",
    title="Your program {ending} without nsys too",
    advice="Mend the program first; nsys is not the cause.",
)
def own_fault(seen: Evidence) -> Sign | None:
    if (control := seen.control) is None or seen.trial.log.exec_error:
        return None
    if control.stall:
        return Sign(
            [*_waits(control.snapshot), *_python_frame(seen.trial)], {"ending": "gets stuck"}, mechanism_seen=True
        )
    name = fatal_signal(control.exit_code or 0)
    ending = f"dies of {name}" if name else f"exits with {control.exit_code}"
    return Sign(
        [f"it printed: {text}" for text in last_lines(control.output, 1)], {"ending": ending}, mechanism_seen=True
    )


@family.rule(
    "stuck-app",
    verdicts=[Verdict.HANG],
    phases=[Phase.APP_RUN],
    explains=False,
    seen_as="Every thread of the app waits for another one, with no timer.",
    title="Your program is stuck",
    advice="The bundle holds its stacks.",
)
def stuck_app(seen: Evidence) -> Sign | None:
    return Sign([*_waits(seen.snapshot), *_python_frame(seen.trial)]) if seen.snapshot.living(Role.APP) else None


@family.rule(
    "never-ready",
    verdicts=[Verdict.INCONCLUSIVE, Verdict.HANG],
    explains=False,
    seen_as="The program never prints what `--ready` looks for.",
    title="Your program never printed what --ready looks for",
    advice="Check the pattern. Under nsys stdout is a pipe, so Python needs -u or flush=True.",
)
def never_ready(seen: Evidence) -> Sign | None:
    if not seen.trial.missed_ready:
        return None
    return Sign([f"nothing matched --ready in {seen.trial.seconds:.0f} s"], mechanism_seen=True)


@family.rule(
    "app-rests-alone",
    verdicts=[Verdict.INCONCLUSIVE],
    explains=False,
    seen_as="The program neither computes nor prints, with nsys or without.",
    title="Your program comes to a standstill without nsys too",
    advice="If it should have been working or have ended, it hangs by itself. If it is only slow, watch it for longer "
    "with --observe SECONDS.",
)
def resting_app(seen: Evidence) -> Sign | None:
    if seen.trial.stop_reason not in _STILL or seen.control is None or seen.control.stop_reason not in _STILL:
        return None
    return Sign([*_waits(seen.trial.snapshot), *_python_frame(seen.trial)], mechanism_seen=True)


def _waits(snapshot: Sample | None) -> list[str]:
    found = []
    for app in snapshot.living(Role.APP)[-2:] if snapshot else ():
        waits = [thread.wchan.strip("0") or str(thread.wait) for thread in own_threads(app)]
        counted = ", ".join(f"{waits.count(wait)} in {wait}" for wait in dict.fromkeys(waits))
        found.append(f"threads of {app.name} {app.pid}: {counted or 'not visible'}")
    return found


def _python_frame(trial: Trial) -> list[str]:
    frame = re.search(r"^Thread .*\n\s+(\S.* \(.*:\d+\))$", trial.stacks, re.MULTILINE)
    return [f"Python stands at {frame[1]}"] if frame else []
