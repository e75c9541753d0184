"""A job that makes no progress: when that is a hang, and when it need only be stopped."""

from collections.abc import Iterator

from nsysdoc.faults.core.evidence import Evidence, Sign
from nsysdoc.faults.core.family import SHORTEST_LIMIT, Condition, Family, Retry
from nsysdoc.faults.core.moment import CLOSED_WAITS, Moment, own_threads
from nsysdoc.model.stacks import Activity, Standstill
from nsysdoc.model.terms import Phase, Verdict, Wait
from nsysdoc.model.trial import StopReason
from nsysdoc.stacks import names, wording
from nsysdoc.stacks.progress import MIN_LOOKS
from nsysdoc.stacks.standstill import Stillness

family = Family(80, names.all_words(), needs_nsys=False)
_SLOWDOWN = 3.0


def _retry_limits(retry: Retry) -> dict[str, float]:
    """Once the job is known to end without nsys, a trial need not wait for much longer than that took."""
    longest = max(retry.limits.stuck, _SLOWDOWN * retry.alone + SHORTEST_LIMIT) if retry.alone is not None else None
    return dict.fromkeys(("in_step", "quiet", "ready"), longest) if longest else {}


DEADLOCK, STOPPED = family.stall("deadlock"), family.stall("stopped")
STUCK = family.stall("stuck", retry_limits=_retry_limits)
# What each kind of standstill means, and the limit for which it must last.
_MEANING: dict[Stillness, tuple[str | StopReason, str]] = {
    Stillness.BLOCKED: (STUCK, "stuck"),
    Stillness.CLOSED: (STUCK, "waiting"),
    Stillness.IN_STEP: (STUCK, "in_step"),
    Stillness.UNANSWERED: (STUCK, "quiet"),
    Stillness.IDLE_SERVER: (StopReason.SERVING, "serving"),
    Stillness.AT_PROMPT: (StopReason.INPUT, "serving"),
    Stillness.ELSEWHERE: (StopReason.WAITING, "quiet"),
    Stillness.SLEEPING: (StopReason.QUIET, "quiet"),
    Stillness.COMPUTING: (StopReason.BUSY, "busy"),
}
_ADVICE = {
    Activity.EXITED: "Find out why that rank ended early: look at its output.",
    Activity.STOPPED: "`kill -CONT PID` resumes it.",
    Activity.LOCK: "Find who holds that lock. Threads must take locks in the same order, and a fork copies a held one.",
    Activity.COLLECTIVE: "Every rank must call the same collectives, in the same order.",
    Activity.GPU: "A kernel before that line has not ended. CUDA_LAUNCH_BLOCKING=1 shows which line launched it.",
}
_WAIT_ADVICE = {
    "queue": "Look at the thread or process that should serve that queue: it may have failed or ended.",
    "event": "Look at the thread that should set that event: it may have failed or ended.",
}
_ANY_ADVICE = "Start at that line: what it waits for does not come. stacks.txt in the bundle shows every thread."


def _deadlocked(now: Moment) -> bool:
    """Whether every thread waits for another one of them, and none has run since the last sample."""
    switches = {thread.tid: thread.switches for process in now.previous.processes for thread in process.threads}
    threads = [t for process in now.watched for t in (process.threads if now.starting else own_threads(process))]
    return (
        now.waits is not None
        and any(thread.wait in (Wait.LOCK, Wait.PIPE) for thread in threads)
        and all(thread.wait in CLOSED_WAITS and switches.get(thread.tid) == thread.switches for thread in threads)
        and not any(process.signals.may_wake for process in now.watched)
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
def stands_still(now: Moment) -> Iterator[Condition]:
    still = now.progress.still
    if now.sample.phase is Phase.APP_RUN and still and still.looks >= MIN_LOOKS:
        meaning, limit = _MEANING[still.kind]
        if meaning is StopReason.SERVING and now.sample.serving:
            return  # what it was asked decides
        if meaning is StopReason.SERVING and now.criteria.awaits_ready:
            meaning, limit = StopReason.QUIET, "quiet"
        # It is known to have lasted only up to the latest look.
        yield Condition(meaning, getattr(now.limits, limit), since=now.sample.at - still.seconds)


@family.in_program
def watched_enough(now: Moment) -> Iterator[Condition]:
    """A standstill that has begun by then is watched until the job moves again, or to its own limit."""
    if now.progress.moving and now.sample.phase is Phase.APP_RUN:
        yield Condition(StopReason.WORKING, now.limits.busy, since=now.phase_began)
    elif not now.progress.still or now.sample.phase is not Phase.APP_RUN:  # no look succeeds
        yield Condition(StopReason.BUSY, 2 * now.limits.busy, since=now.phase_began)


def advice_for(standstill: Standstill | None) -> str:
    places = standstill.places if standstill else ()
    if not places:
        return ""
    first = places[0]
    is_lone = first.activity is Activity.COLLECTIVE and not first.ranks and len(places) == 1
    return _ANY_ADVICE if is_lone else _ADVICE.get(first.activity) or _WAIT_ADVICE.get(first.waits_in, _ANY_ADVICE)


@family.rule(
    "stuck-app",
    verdicts=[Verdict.HANG],
    phases=[Phase.APP_RUN],
    explains=False,
    stands_alone=True,
    seen_as="No working thread of the job moves, and at least one waits for something that does not come.",
    title="None of the job's working threads has moved for {seconds} s",
    advice="{advice}",
)
def stuck_app(seen: Evidence) -> Sign | None:
    if not (standstill := seen.trial.standstill) or not standstill.places:
        return None
    first = standstill.places[0]
    values = {"seconds": f"{standstill.seconds:.0f}", "advice": advice_for(standstill)}
    at = f", at {wording.where(first)}" if wording.where(first) else ""
    return Sign([f"{wording.who(first)} {wording.does(first)}{at}"], values, mechanism_seen=bool(seen.trial.stall))


@family.rule(
    "app-rests-alone",
    verdicts=[Verdict.INCONCLUSIVE],
    explains=False,
    seen_as="The program stays in one long call or sleep, with nsys or without.",
    title="Your program comes to a standstill without nsys too",
    advice="If it should have been working or have ended, it hangs by itself. If it is only slow, watch it for longer "
    "with --observe SECONDS.",
)
def resting_app(seen: Evidence) -> Sign | None:
    resting = (StopReason.QUIET, StopReason.WAITING, StopReason.BUSY)
    if seen.trial.stop_reason not in resting or seen.control is None or seen.control.stop_reason not in resting:
        return None
    return Sign([f"the run without nsys was watched for {seen.control.seconds:.0f} s"], mechanism_seen=True)
