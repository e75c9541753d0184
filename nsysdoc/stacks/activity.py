"""What a thread is doing while its stack stays the same, from the names in it and from what /proc says it waits for."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nsysdoc.model.stacks import Activity, Frame, Loop, Origin, ProcessLook, ThreadLook
from nsysdoc.model.terms import Wait
from nsysdoc.stacks.names import first_of, known

HOT_SHARE = 0.1  # of one core
_CALL = re.compile(r"(?:(\w+)\.)?(\w+)\(")
_ON_A_FUTEX = (Wait.LOCK, Wait.SHARED_LOCK)
_MAY_POLL = (Wait.POLL, Wait.EVENT, Wait.RUNNING, Wait.UNKNOWN)
_TIMED = (Wait.TIMER, Wait.POLL)
_NAMED_WAITS = ("lock", "queue", "join", "event", "the GIL")


class Doing(NamedTuple):
    activity: Activity
    waits_in: str = ""


@dataclass(frozen=True)
class SeenThread:
    """One thread in a look, beside what an earlier look showed of it."""

    process: ProcessLook
    now: ThreadLook
    before: ThreadLook
    seconds: float  # between the two

    @property
    def is_main(self) -> bool:
        return self.now.tid == self.process.pid

    @property
    def hot(self) -> bool:
        """On loaded cores a thread can want the CPU all the time, and get little of it."""
        starved = self.now.wait is self.before.wait is Wait.RUNNING and self.now.cpu > self.before.cpu
        return starved or self.now.cpu - self.before.cpu > HOT_SHARE * self.seconds + 0.015

    @property
    def woke(self) -> bool:
        return self.now.switches != self.before.switches

    @property
    def runs_own_code(self) -> bool:
        return any(frame.origin is Origin.OWN for frame in self.now.frames)

    @property
    def loop(self) -> Loop | None:
        return frame.loop if (frame := loop_frame(self.now)) else None

    @property
    def waits_in_native_code(self) -> bool:
        """For something that its Python frames do not name."""
        activity, waits_in = self.doing
        unnamed = activity in (Activity.WAITING, Activity.OUTSIDE) and waits_in not in _NAMED_WAITS
        return unnamed and self.now.wait in _ON_A_FUTEX

    @cached_property
    def doing(self) -> Doing:
        if self.now.wait in (Wait.STOPPED, Wait.GONE):
            stopped = self.now.wait is Wait.STOPPED and self.is_main
            return Doing(Activity.STOPPED, "stopped") if stopped else Doing(Activity.BACKGROUND)
        if not self.now.frames and not self.is_main and self._belongs_to_a_library():
            return Doing(Activity.RUNNING, self.now.name) if self.hot else Doing(Activity.BACKGROUND)
        return self._weighed(_synchronizing(self.now) or (self._spinning() if self.hot else self._resting()))

    def _belongs_to_a_library(self) -> bool:
        has_python = any(thread.frames for thread in self.process.threads)
        return has_python or bool(first_of(known().background_threads, [self.now.name]))

    def _spinning(self) -> Doing:
        native = self.now.native
        if lock := first_of(known().native_locks, native):
            return Doing(Activity.LOCK, lock)
        if first_of(known().idle_spins, (frame.function for frame in _inside(self.now))):
            return Doing(Activity.WAITING, "queue")
        in_parallel_loop = any(word in name.lower() for name in native for word in known().native_workers)
        spins = (name for name in native[:4] if set(re.findall("[a-z]+", name.lower())) & set(known().native_spins))
        if not in_parallel_loop and (spin := next(spins, "")):
            return Doing(Activity.COLLECTIVE, spin)
        return Doing(Activity.RUNNING, next(iter(native), "a long call"))

    def _resting(self) -> Doing:
        wait, names = self.now.wait, _names(self.now)
        if wait in (Wait.DISK, Wait.INPUT):
            return Doing(Activity.SLEEPING, "disk") if wait is Wait.DISK else Doing(Activity.INPUT, "input")
        top = [f"{frame.file}:{frame.function}" for frame in self.now.frames[:1]]
        if awaited := next((kind for kind, calls in known().job_waits.items() if first_of(calls, top)), ""):
            return Doing(Activity.WAITING, awaited)
        if wait is Wait.OUTSIDE and first_of(("flock", "lockf"), names):
            return Doing(Activity.OUTSIDE, "file lock")
        if self._serves():
            return Doing(Activity.SERVING, "socket")
        if wait in (Wait.CHILD, Wait.PIPE) or self._waits_for_the_gil():
            return Doing(Activity.WAITING, {Wait.CHILD: "child process", Wait.PIPE: "pipe"}.get(wait, "the GIL"))
        inner = next((kind for kind, words in known().inner_waits.items() if first_of(words, names)), "")
        if wait in _ON_A_FUTEX or (wait is Wait.UNKNOWN and (inner or _takes_lock(self.now))):
            return self._blocked(inner)
        on_socket = wait is not Wait.TIMER and not _in_module(self.now, "multiprocessing", "subprocess")
        if (
            on_socket
            and (first_of(known().sockets, names) or wait in (Wait.EVENT, Wait.OUTSIDE))
            and not self._awaits_timer()
        ):
            return (
                Doing(Activity.POLLING, "poll loop")
                if self.loop is Loop.POLL
                else Doing(Activity.OUTSIDE, "socket" if self.process.connections else "input or signal")
            )
        return self._timed(inner)

    def _serves(self) -> bool:
        """Ranks listen for each other, and multiprocessing listens for its workers. Neither makes a server."""
        process, thread = self.process, self.now
        if not process.listens or _in_module(thread, "multiprocessing", "subprocess"):
            return False
        has_peers = process.rank is not None or first_of(known().peer_threads, (one.name for one in process.threads))
        if not thread.frames:
            return self.is_main and thread.wait in (Wait.POLL, Wait.EVENT) and not has_peers
        if has_peers and not (self.is_main or self.runs_own_code):
            return False
        named = first_of(known().servers, [*(frame.function for frame in _inside(thread)), *_called(thread)])
        if named == "wait_for_termination" or (named and thread.wait in _MAY_POLL):
            return True
        # A loop of the user's own, or an event loop in native code, shows only as the call that runs it.
        innermost = [*(frame.function for frame in _inside(thread)[:1]), *_called(thread)]
        return thread.wait in _MAY_POLL and not has_peers and bool(first_of(("select", "poll", "run"), innermost))

    def _waits_for_the_gil(self) -> bool:
        holders = (thread for thread in self.process.threads if thread.holds_gil and thread.tid != self.now.tid)
        return any(thread.wait in _ON_A_FUTEX for thread in holders)

    def _awaits_timer(self) -> bool:
        return self.now.wait is Wait.POLL and _in_module(self.now, "asyncio")

    def _blocked(self, inner: str) -> Doing:
        if _takes_lock(self.now) and not (inner and _in_module(self.now, "queue")):
            return Doing(Activity.LOCK, "lock")
        if inner:
            return Doing(Activity.WAITING, inner)
        top = self.now.frames[:1]
        if first_of(known().native_locks, self.now.native) or (
            top and top[0].origin is Origin.OWN and not top[0].source
        ):
            return Doing(Activity.LOCK, "lock")
        # What it waits for is not known, so it may as well be the answer of another machine.
        name = next(
            (name for name in self.now.native if not name.startswith(("pthread_", "_", "std::"))), "a native call"
        )
        return Doing(Activity.OUTSIDE if self.process.connections else Activity.WAITING, name)

    def _timed(self, inner: str) -> Doing:
        loop = self.loop
        if not self.now.frames:
            return Doing(Activity.SLEEPING if self.is_main or not self.woke else Activity.CHORE, "sleep")
        if self.now.wait not in (*_TIMED, Wait.RUNNING, Wait.UNKNOWN) or (inner and loop in (Loop.PERIODIC, Loop.POLL)):
            return Doing(Activity.WAITING, inner or "pipe")
        if loop is Loop.POLL:
            return Doing(Activity.POLLING, "poll loop")
        if not self.is_main and (loop is Loop.HEARTBEAT or (loop is Loop.PERIODIC and not self.runs_own_code)):
            return Doing(Activity.BACKGROUND)
        return Doing(Activity.CHORE if loop in (Loop.HEARTBEAT, Loop.PERIODIC) else Activity.SLEEPING, inner or "sleep")

    def _weighed(self, doing: Doing) -> Doing:
        """A side thread that polls, rests in a library, or gives an event so long, is most likely there for a chore."""
        aside = not self.runs_own_code or doing.waits_in == "event"
        resting = doing.activity in (Activity.SLEEPING, Activity.OUTSIDE) and self.now.frames and aside
        if not self.is_main and (doing.activity is Activity.POLLING or resting):
            return Doing(Activity.CHORE, doing.waits_in)
        return doing


def loop_frame(thread: ThreadLook) -> Frame | None:
    """The innermost frame that stands in a loop, no further out than the user's own code."""
    return next((frame for frame in thread.frames[: len(_inside(thread)) + 1] if frame.loop), None)


def _inside(thread: ThreadLook) -> tuple[Frame, ...]:
    """The frames that the user's own code has called."""
    own = next((index for index, frame in enumerate(thread.frames) if frame.origin is Origin.OWN), None)
    return thread.frames[:own]


def _called(thread: ThreadLook) -> list[str]:
    return [name for frame in thread.frames[:1] for _, name in _CALL.findall(frame.source)]


def _names(thread: ThreadLook) -> list[str]:
    """Of the wait itself: the standard library's frames, what the innermost line calls, and a package's frame."""
    inside = _inside(thread)
    package = next((index for index, frame in enumerate(inside) if frame.origin is Origin.PACKAGE), len(inside))
    return [*_called(thread), *(frame.function for frame in inside[: package or 1])]


def _in_module(thread: ThreadLook, *modules: str) -> bool:
    return any(
        frame.origin is Origin.PYTHON and module in frame.file for frame in _inside(thread) for module in modules
    )


def _takes_lock(thread: ThreadLook) -> bool:
    """The standard library takes locks of its own in order to wait for an event, a queue or a thread."""
    if not thread.frames:
        return False
    top = thread.frames[0]
    if top.origin is Origin.PYTHON and top.file.endswith(("threading.py", "queues.py", "synchronize.py")):
        return bool(
            first_of(known().locks, [frame.function for frame in _inside(thread) if frame.origin is Origin.PYTHON][-1:])
        )
    return top.source.startswith("with ") or bool(first_of(known().locks, _called(thread)))


def _synchronizing(thread: ThreadLook) -> Doing | None:
    names = known()
    packaged = [frame for frame in reversed(_inside(thread)) if frame.origin is Origin.PACKAGE]
    # A function of the user's counts only while it calls native code, as a binding does.
    own = [frame for frame in thread.frames[:1] if frame.origin is not Origin.PYTHON]
    calls = [call for frame in own for call in _CALL.findall(frame.source)]
    named = [
        *(frame.function for frame in packaged),
        *(name for _, name in calls),
        *(frame.function for frame in own if thread.wait is Wait.RUNNING),
    ]
    in_context = [
        *(
            frame.function
            for frame in packaged
            if set(re.findall(r"[a-z]+", frame.file)) & set(names.collective_contexts) and "elastic" not in frame.file
        ),
        *(name for owner, name in calls if owner.lower() in names.collective_contexts),
    ]
    if name := first_of(names.collectives, named) or first_of(names.collectives_by_context, in_context):
        return Doing(Activity.COLLECTIVE, name)
    if name := first_of(names.native_collectives, reversed(thread.native)):
        return Doing(Activity.COLLECTIVE, name)
    if name := first_of(names.gpu, named) or first_of(names.native_gpu, reversed(thread.native)):
        return Doing(Activity.GPU, name)
    return None
