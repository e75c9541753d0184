"""Following what a lead waits for, until that ends at something that advances, in a circle, or at nothing."""

import re
import signal
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nsysdoc.model.process import Role, has_signal
from nsysdoc.model.stacks import Activity, ChannelKind
from nsysdoc.model.terms import Term, Wait
from nsysdoc.stuck.activity import SeenThread, in_rendezvous
from nsysdoc.stuck.advance import advances, may_do_a_chore, works_hard
from nsysdoc.stuck.collectives import missing_ranks
from nsysdoc.stuck.gpus import GpuState, state_for
from nsysdoc.stuck.leads import JobThreads
from nsysdoc.stuck.names import is_daemon

CLOSED_WAITS = (Wait.LOCK, Wait.CHILD, Wait.PIPE, Wait.GONE)  # only the job itself can end these
LONG_TIMEOUT = 10.0  # a wait with a shorter one is a loop that asks again
_OWED_AFTER = 1.0
_ABANDONED_AFTER = 3600.0  # a younger lock file may be of a build on another machine
_TAKEN = re.compile(r"with ([\w.]+):|([\w.]+)\.acquire\(")


class End(Term):
    """Where a lead's waits end, the most hopeful first."""

    ADVANCES = "advances"
    IDLE = "idle"
    PROMPT = "prompt"
    COMPUTING = "computing"  # in one long call, which cannot be told from a spin
    UNSEEN = "unseen"  # at a GPU or a process that does not show what it does
    SLEEP = "sleep"
    OUTSIDE = "outside"
    SIGNAL = "signal"
    ELSEWHERE = "elsewhere"  # at ranks that cannot be seen from here
    # From here on, nothing is left that could end the wait.
    IN_STEP = "in-step"  # but the ranks of a fast loop are nearly always found so
    NOTHING = "nothing"
    BLOCKED = "blocked"
    DEADLOCK = "deadlock"  # the kernel's own records prove it

    @property
    def order(self) -> int:
        return list(End).index(self)

    @property
    def is_hang(self) -> bool:
        return self.order >= End.IN_STEP.order


class Awaited(NamedTuple):
    """One step: the threads that one is known to wait for, those that it may wait for, and ends of other kinds."""

    certain: Sequence[SeenThread] = ()
    possible: Sequence[SeenThread] = ()
    ends: Sequence[End] = ()


class Path(NamedTuple):
    end: End
    threads: dict[SeenThread, bool]  # the lead first; and whether each is known to be waited for
    by_a_chore: bool = False  # what advances at its end may be of no use to the lead


class Waits:
    def __init__(self, job: JobThreads, woken: set[int]) -> None:
        """`woken` are the threads that have woken since the standstill began."""
        self.job, self._woken = job, woken
        self._awaited: dict[SeenThread, Awaited] = {}

    def follow(self, lead: SeenThread) -> Path:
        reached, queue = {lead: True}, [lead]
        ends: list[End] = []
        chore = None
        for thread in queue:
            if (advances if reached[thread] else works_hard)(thread, self.job):
                if reached[thread] or not may_do_a_chore(thread, self.job):
                    return Path(End.ADVANCES, {lead: True, thread: reached[thread]})
                chore = Path(End.ADVANCES, {lead: True, thread: False}, by_a_chore=True)
            awaited = self.awaited_by(thread)
            ends += awaited.ends
            for other in (other for other in (*awaited.certain, *awaited.possible) if other not in reached):
                reached[other] = reached[thread] and other in awaited.certain
                queue.append(other)
        if chore:
            return chore
        owes = lead.doing.activity is Activity.IDLE and len(reached) > 1
        if owes or lead.in_step or any(t.doing.activity in (Activity.LOCK, Activity.STOPPED) for t in reached):
            ends = [end for end in ends if end is not End.IDLE]
        if lead.doing.activity is Activity.COLLECTIVE:  # ranks share no terminal at which one could be answered
            ends = [end for end in ends if end is not End.PROMPT]
        end = min(ends, key=lambda end: end.order) if ends else self._dead_end(list(reached))
        return Path(End.DEADLOCK if end is not End.SIGNAL and self._is_frozen() else end, reached)

    def awaited_by(self, thread: SeenThread) -> Awaited:
        if thread not in self._awaited:
            self._awaited[thread] = self._step(thread)
        return self._awaited[thread]

    def _step(self, thread: SeenThread) -> Awaited:
        job, now, process = self.job, thread.now, thread.process
        activity, waits_in, _ = thread.doing
        if activity is Activity.STOPPED:
            return Awaited()
        if activity is Activity.IDLE:
            owes = unanswered(thread) > _OWED_AFTER
            return (
                Awaited(self._peers(thread), self._may_help(thread), [End.OUTSIDE])
                if owes
                else Awaited(ends=[End.IDLE])
            )
        if process.is_python and not any(one.frames for one in process.threads):
            return Awaited((), self._mains(job.children(process.pid)), [End.COMPUTING if thread.hot else End.UNSEEN])
        if in_rendezvous(now) and job.now.clues.own_name_unknown:
            return Awaited(ends=[End.BLOCKED])
        if in_rendezvous(now) and not job.ranks.total:  # a launcher that waits for other nodes
            return Awaited(self._peers(thread), (), [End.ELSEWHERE])
        if any(channel.unheld_for > _ABANDONED_AFTER for channel in thread.channels):
            return Awaited(ends=[End.BLOCKED])
        if activity in (Activity.COLLECTIVE, Activity.GPU):
            unseen = state_for(job.now.gpus, process) is GpuState.UNKNOWN and activity is Activity.GPU
            return Awaited(self._peers(thread), (), [End.UNSEEN] * unseen)
        if end := {Activity.RUNNING: End.COMPUTING, Activity.SLEEPING: End.SLEEP, Activity.INPUT: End.PROMPT}.get(
            activity
        ):
            return Awaited(ends=[end])
        if holders := [one for one in job.all if one.now.tid == now.owner] or self._holders(thread):
            return Awaited(holders)
        if now.wait is Wait.CHILD:
            children = self._mains(job.children(process.pid))
            return Awaited(children, (), [End.UNSEEN] * (not children))
        if activity is Activity.OUTSIDE or (thread.channels and waits_in != "event loop"):
            return self._other_ends(thread)
        return self._unknown(thread)

    def _other_ends(self, thread: SeenThread) -> Awaited:
        peers = {pid for channel in thread.channels for pid in channel.peers}
        mains = [one for one in self._mains(peers) if one is not thread]
        leaves = not thread.channels or not all(channel.peers for channel in thread.channels)
        serves = any(one.doing.activity is Activity.IDLE for pid in peers for one in self.job.of_process.get(pid, ()))
        mains = [one for one in mains if one.doing.activity is not Activity.IDLE]
        others = self._may_help(thread, peers)
        ends = [End.OUTSIDE] * (leaves or (serves and thread.doing.activity is Activity.OUTSIDE))
        ends += [End.SLEEP] * (thread.now.timeout > LONG_TIMEOUT and not ends)
        return Awaited(mains, others, ends) if len(mains) == 1 else Awaited((), [*mains, *others], ends)

    def _unknown(self, thread: SeenThread) -> Awaited:
        """A queue, an event, a lock or a native call, of which the kernel does not know who could end it."""
        job, process, (activity, waits_in, is_native) = self.job, thread.process, thread.doing
        in_step = job.of_process[process.pid][0].in_step
        is_plain = process.rank is None and not in_step and activity is not Activity.LOCK
        shared = is_native or thread.now.wait is Wait.SHARED_LOCK
        near = [process.pid, *job.descendants(process.pid) * (activity is not Activity.LOCK)]
        helpers = self._may_help(thread, job.processes if shared else near)
        ends = [End.SLEEP] * (thread.now.timeout > LONG_TIMEOUT)
        serves = any(one.doing.activity is Activity.IDLE for one in job.of_process[process.pid])
        if is_plain and serves and not (job.now.clues.thread_error and waits_in == "queue"):
            joins = thread.now.frames and thread.now.frames[0].file.endswith("threading.py") and waits_in == "join"
            ends.append(End.IDLE if joins and not helpers and thread.now.frames[0].function != "wait" else End.OUTSIDE)
        far = (c for c in process.channels if not c.peers and (c.kind is ChannelKind.SOCKET or is_plain))
        ends += [End.OUTSIDE] * (is_native and any(far))
        awaits_end = waits_in in ("event", "event loop") and has_signal(process.signals.caught, signal.SIGTERM)
        ends += [End.SIGNAL] * (is_plain and thread.is_main and (awaits_end or process.signals.may_wake))
        return Awaited(self._peers(thread) if is_native and process.rank is not None else (), helpers, ends)

    def _may_help(self, waiter: SeenThread, pids: Iterable[int] = ()) -> list[SeenThread]:
        """The threads of these processes that compute, or that do the user's work and wait in their turn."""
        job, found = self.job, []
        for other in (one for pid in pids or [waiter.process.pid] for one in job.of_process.get(pid, ())):
            activity = other.doing.activity
            if other is waiter or activity is Activity.IDLE or is_daemon(other.process) or other.is_background:
                continue
            is_foreign = not other.process.is_python and (other.is_main or other.now.wait is Wait.TIMER)
            has_errand = other.runs_users_work or is_foreign or _is_timer(other)
            rests = activity is Activity.SLEEPING and not other.is_main
            # One that keeps waking does not hold a lock throughout; and a rank that got further has the same sleeper.
            is_bystander = rests and (
                (waiter.doing.activity is Activity.LOCK and other.now.tid in self._woken)
                or self._has_twin(other, waiter)
            )
            if other.hot or works_hard(other, job) or other in job.main_leads or (has_errand and not is_bystander):
                found.append(other)
        return found

    def _has_twin(self, sleeper: SeenThread, waiter: SeenThread) -> bool:
        ahead = (lead for lead in self.job.main_leads if lead.own_frames[:1] != waiter.own_frames[:1])
        others = (one for lead in ahead for one in self.job.of_process[lead.process.pid][1:])
        return bool(sleeper.own_frames) and any(
            one.process is not sleeper.process and one.own_frames[-1].function == sleeper.own_frames[-1].function
            for one in others
            if one.own_frames
        )

    def _holders(self, thread: SeenThread) -> list[SeenThread]:
        """Of the GIL; or of a Python lock, if the names in the `with` blocks of waiting threads close a circle."""
        siblings = self.job.of_process[thread.process.pid]
        if thread.doing.waits_in == "the GIL":
            return [one for one in siblings if one.now.holds_gil and one is not thread]
        if not (wanted := _wanted_lock(thread)):
            return []
        if wanted in thread.now.frames[0].holds:
            return [thread]
        held = {name for frame in thread.own_frames for name in frame.holds} - {wanted}
        return [one for one in siblings if _wanted_lock(one) in held and any(wanted in f.holds for f in one.own_frames)]

    def _peers(self, thread: SeenThread) -> list[SeenThread]:
        leads = [lead for lead in self.job.main_leads if lead is not thread]
        if thread.doing.activity is Activity.GPU and thread.process.rank is None:
            return [lead for lead in leads if state_for(self.job.now.gpus, lead.process)]
        return leads

    def _mains(self, pids: Iterable[int]) -> list[SeenThread]:
        return [thread for pid in pids for thread in self.job.of_process.get(pid, [])[:1]]

    def _dead_end(self, threads: Sequence[SeenThread]) -> End:
        job, doing = self.job, {thread.doing.activity for thread in threads}
        if threads[0].now.owner and all(t.now.owner and t.now.wait is Wait.LOCK for t in threads):
            return End.DEADLOCK
        if doing & {Activity.LOCK, Activity.STOPPED, Activity.INPUT}:
            return End.BLOCKED
        waiting = [t for t in threads if t.doing.activity in (Activity.COLLECTIVE, Activity.GPU) or t.doing.is_native]
        if not waiting:
            return End.NOTHING
        absent = any(t in job.main_leads and t not in waiting and t.process.rank is not None for t in threads)
        if absent or missing_ranks(job):
            return End.BLOCKED
        if job.ranks.here < job.ranks.total:  # ranks of different groups may wait, each in its own, for a slow one
            return End.ELSEWHERE
        # Native frames come from one look, at which the ranks of a healthy loop may well differ.
        differ = len({t.now.frames for t in waiting}) > 1 and all(t.now.frames for t in waiting)
        states = {state_for(job.now.gpus, thread.process) for thread in waiting}
        if differ or (Activity.GPU in doing and GpuState.SPINS in states):
            return End.BLOCKED
        return End.UNSEEN if GpuState.UNKNOWN in states else End.IN_STEP

    def _is_frozen(self) -> bool:
        """Every thread waits for another one of them with no timer, and none has run since the last look."""
        threads = self.job.all
        return (
            len(self.job.processes) == len(self.job.now.living(Role.APP))
            and all(t.now.wait in CLOSED_WAITS and not t.woke and not t.process.signals.may_wake for t in threads)
            and any(thread.now.wait in (Wait.LOCK, Wait.PIPE) for thread in threads)
        )


def unanswered(thread: SeenThread) -> float:
    """For how many seconds a client outside the job has waited for the process of a server's thread."""
    return max((one.unanswered for one in thread.process.channels if one.accepted and not one.peers), default=0.0)


def _is_timer(thread: SeenThread) -> bool:
    return bool(thread.now.frames) and all(frame.file.endswith("threading.py") for frame in thread.now.frames)


def _wanted_lock(thread: SeenThread) -> str:
    frames = thread.now.frames
    found = thread.doing.activity is Activity.LOCK and frames and _TAKEN.match(frames[0].source)
    return found[1] or found[2] if found else ""
