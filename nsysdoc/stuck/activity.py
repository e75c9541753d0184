"""What one thread is doing, from what the kernel says it waits for and from the names in its stack."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nsysdoc.model.process import Process, Thread
from nsysdoc.model.stacks import Activity, Channel, ChannelKind, Frame, Origin
from nsysdoc.model.terms import Wait
from nsysdoc.nsys.presets import engine_functions
from nsysdoc.stuck.names import first_of, known

HOT_SHARE = 0.1  # of one core
NATIVE = "a native call"
_GIL_TURN = 0.006  # a thread that wants the GIL asks for it every 5 ms
_CALL = re.compile(r"(?:(\w+)\.)?(\w+)\(")
_ON_A_FUTEX = (Wait.LOCK, Wait.SHARED_LOCK)


class Doing(NamedTuple):
    activity: Activity
    waits_in: str = ""
    is_native: bool = False  # its Python frames do not say what it waits for


@dataclass(frozen=True, eq=False)
class SeenThread:
    """One thread in a look, beside what the look before showed of it."""

    process: Process
    now: Thread
    before: Thread | None  # None if it is new
    seconds: float  # between the two

    @property
    def is_main(self) -> bool:
        return self.now.tid == self.process.pid

    @property
    def is_background(self) -> bool:
        """By its name, it only logs or keeps a connection alive."""
        return not self.is_main and bool(first_of(known().background_threads, [self.now.name]))

    @property
    def hot(self) -> bool:
        """On loaded cores a thread can want the CPU all the time, and get little of it or none."""
        now, before = self.now, self.before
        if before is None:
            return False
        starved = now.wait is before.wait is Wait.RUNNING and (now.cpu > before.cpu or not self.woke)
        return starved or now.cpu - before.cpu > HOT_SHARE * self.seconds + 0.015

    @property
    def woke(self) -> bool:
        return self.before is not None and self.now.switches != self.before.switches

    @property
    def has_rested(self) -> bool:
        """At one of the two looks."""
        return any(_rests(one) for one in (self.now, self.before) if one)

    @property
    def runs_users_work(self) -> bool:
        return bool(self.own_frames) or self.stands_in(known().errand_places)

    @cached_property
    def own_frames(self) -> list[Frame]:
        return [frame for frame in self.now.frames if frame.origin is Origin.OWN]

    @cached_property
    def channels(self) -> list[Channel]:
        return [channel for channel in self.process.channels if channel.descriptor in self.now.descriptors]

    @cached_property
    def in_step(self) -> bool:
        return engine_part(self.now, "loops") and engine_part(self.now, "steps")

    def stands_in(self, places: tuple[str, ...]) -> bool:
        return bool(first_of(places, (f"{frame.file}:{frame.function}" for frame in self.now.frames)))

    @cached_property
    def doing(self) -> Doing:
        if self.now.wait is Wait.STOPPED:
            return Doing(Activity.STOPPED, "stopped")
        if self._idles():
            return Doing(Activity.IDLE, "a request")
        if first_of(known().idle_spins, (frame.function for frame in _inside(self.now))):
            return Doing(Activity.WAITING, "queue")
        return _synchronizing(self.now) or (self._spinning() if self.hot else self._resting())

    def _idles(self) -> bool:
        thread = self.now
        if engine_part(thread, "loops"):
            # A loop that only looks for work is caught at ever other lines, and a blocked one at the same.
            circles = bool(self.before and self.before.frames != thread.frames and self.hot)
            at_rest = engine_part(thread, "idle") and not _takes_lock(thread)
            return not self.in_step and (circles or at_rest)
        if self.stands_in(known().idle_places) and len(_inside(thread)) == len(thread.frames):
            return not self.hot
        listens = any(channel.kind is ChannelKind.LISTENER for channel in self.channels)
        named = self.process.listens and first_of(known().servers, (frame.function for frame in _inside(thread)))
        of_a_library = not thread.frames and (self.process.is_python or self.process.rank is not None)
        for_peers = of_a_library or _in_module(thread, "multiprocessing")
        return bool(listens or named) and not for_peers

    def _spinning(self) -> Doing:
        native = self.now.native
        if lock := first_of(known().native_locks, native):
            return Doing(Activity.LOCK, lock)
        in_parallel_loop = any(word in name.lower() for name in native for word in known().native_workers)
        spins = (name for name in native[:4] if set(re.findall("[a-z]+", name.lower())) & set(known().native_spins))
        if not in_parallel_loop and (spin := next(spins, "")):
            return Doing(Activity.COLLECTIVE, spin)
        return Doing(Activity.RUNNING, next(iter(native), "a long call"), is_native=True)

    def _resting(self) -> Doing:
        thread, wait = self.now, self.now.wait
        top = [f"{frame.file}:{frame.function}" for frame in thread.frames[:1]]
        inner = next((kind for kind, words in known().inner_waits.items() if first_of(words, _names(thread))), "")
        if wait in (Wait.DISK, Wait.INPUT):
            return Doing(Activity.SLEEPING, "disk") if wait is Wait.DISK else Doing(Activity.INPUT, "input")
        if awaited := next((kind for kind, calls in known().job_waits.items() if first_of(calls, top)), ""):
            return Doing(Activity.WAITING, awaited, is_native=True)
        if wait is Wait.CHILD:
            return Doing(Activity.WAITING, "child process")
        if thread.descriptors or wait in (Wait.PIPE, Wait.EVENT, Wait.OUTSIDE):
            return self._on_descriptors()
        if wait in _ON_A_FUTEX or (wait is Wait.UNKNOWN and (inner or _takes_lock(thread))):
            return self._blocked(inner)
        held = any(other.holds_gil and other.tid != thread.tid for other in self.process.threads)
        if _wants_gil(thread) and held:
            return Doing(Activity.WAITING, "the GIL")
        # To give an event so many seconds is the usual way to sleep.
        waits = inner in ("queue", "join") and _in_module(thread, "")
        return Doing(Activity.WAITING, inner) if waits else Doing(Activity.SLEEPING, "sleep")

    def _on_descriptors(self) -> Doing:
        kinds = {channel.kind for channel in self.channels if channel.peers != (self.process.pid,)}
        if ChannelKind.FILE_LOCK in {channel.kind for channel in self.channels}:
            return Doing(Activity.OUTSIDE, "file lock")
        if kinds & {ChannelKind.SOCKET, ChannelKind.LISTENER}:
            return Doing(Activity.OUTSIDE, "socket")
        if _in_module(self.now, "asyncio") and not kinds:
            timed = self.now.wait is Wait.POLL
            return Doing(Activity.SLEEPING, "sleep") if timed else Doing(Activity.WAITING, "event loop")
        if kinds or self.channels or self.now.wait is Wait.PIPE:
            return Doing(Activity.WAITING, "pipe")
        if self.now.descriptors and self.now.wait is not Wait.OUTSIDE:  # a library's own, such as ZeroMQ's
            return Doing(Activity.WAITING, NATIVE, is_native=True)
        return Doing(Activity.OUTSIDE, "input or signal")

    def _blocked(self, inner: str) -> Doing:
        thread, top = self.now, self.now.frames[:1]
        if thread.owner:
            joins = first_of(("pthread_join", "pthread_clockjoin*"), thread.native)
            return Doing(Activity.WAITING, "join") if joins else Doing(Activity.LOCK, "lock", is_native=True)
        if _takes_lock(thread) and not (inner and _in_module(thread, "queue")):
            return Doing(Activity.LOCK, "lock")
        if inner:
            return Doing(Activity.WAITING, inner)
        unread = top and top[0].origin is Origin.OWN and not top[0].source
        if first_of(known().native_locks, thread.native) or unread:
            return Doing(Activity.LOCK, "lock")
        names = (name for name in thread.native if not name.startswith(("pthread_", "_", "std::")))
        return Doing(Activity.WAITING, next(names, NATIVE), is_native=True)


def engine_part(thread: Thread, part: str) -> bool:
    """Whether it stands in a function that presets.yaml lists under this key."""
    return any(
        first_of(getattr(functions, part), (f.function for f in thread.frames if f"{package}/" in f.file))
        for package, functions in engine_functions().items()
    )


def in_rendezvous(thread: Thread) -> bool:
    return bool(first_of(known().rendezvous, (frame.function for frame in _inside(thread))))


def _wants_gil(thread: Thread) -> bool:
    return thread.wait is Wait.TIMER and 0 < thread.timeout < _GIL_TURN


def _rests(thread: Thread) -> bool:
    """The kernel's word and the stack are read a moment apart, so it may show in only one of them."""
    top = [frame.function for frame in thread.frames[:1] if frame.origin is Origin.PYTHON]
    in_a_wait = any(first_of(words, top) for words in known().inner_waits.values())
    return in_a_wait or not (thread.wait in (Wait.RUNNING, Wait.DISK) or _wants_gil(thread))


def _inside(thread: Thread) -> tuple[Frame, ...]:
    """The frames that the user's own code has called."""
    own = next((index for index, frame in enumerate(thread.frames) if frame.origin is Origin.OWN), None)
    return thread.frames[:own]


def _called(thread: Thread) -> list[str]:
    return [name for frame in thread.frames[:1] for _, name in _CALL.findall(frame.source)]


def _names(thread: Thread) -> list[str]:
    """Of the wait itself: the standard library's frames, what the innermost line calls, and a package's frame."""
    inside = _inside(thread)
    package = next((index for index, frame in enumerate(inside) if frame.origin is Origin.PACKAGE), len(inside))
    return [*_called(thread), *(frame.function for frame in inside[: package or 1])]


def _in_module(thread: Thread, module: str) -> bool:
    return any(frame.origin is Origin.PYTHON and module in frame.file for frame in _inside(thread))


def _takes_lock(thread: Thread) -> bool:
    """The standard library takes locks of its own in order to wait for an event, a semaphore, a queue or a thread."""
    if not thread.frames:
        return False
    top = thread.frames[0]
    if top.origin is Origin.PYTHON and top.file.endswith(("threading.py", "queues.py", "synchronize.py")):
        return bool(first_of(known().locks, [top.function]))
    return top.source.startswith("with ") or bool(first_of(known().locks, _called(thread)))


def _synchronizing(thread: Thread) -> Doing | None:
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
