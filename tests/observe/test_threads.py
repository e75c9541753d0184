"""Readings of threads that go wrong only now and then: a torn stack, and a thread that is caught awake."""

import os
import threading

import pytest
from lab import wait_until
from msgspec.structs import replace

from nsysdoc.host import stack_tools
from nsysdoc.model.process import Process, Role, Sample, Thread
from nsysdoc.model.stacks import Obstacle
from nsysdoc.model.terms import Phase, Wait
from nsysdoc.observe.threads import back_asleep, with_threads
from nsysdoc.observe.untorn_stacks import UntornStacks
from nsysdoc.stuck.activity import SeenThread

WHOLE, AT_EXIT = ["on_idle", "event_loop", "<module>"], ["join", "_shutdown"]
SELF = Process(os.getpid(), os.getppid(), "python", Role.APP, "S", 0.0)


@pytest.mark.parametrize(
    ("readings", "looks"),
    [
        ([WHOLE, ["getter"], WHOLE], [WHOLE, WHOLE]),
        ([[], ["getter"], WHOLE], [WHOLE]),
        ([["getter"], ["wrapper"], []], [Obstacle.UNREADABLE]),
        ([AT_EXIT, AT_EXIT, AT_EXIT], [AT_EXIT, AT_EXIT]),
        ([["getter"], WHOLE, ["getter"], WHOLE], [WHOLE, WHOLE]),
    ],
    ids=["torn", "torn-twice", "always-torn", "really-elsewhere", "torn-alike-at-two-looks"],
)
def test_a_stack_that_breaks_off_is_read_again(monkeypatch, readings, looks):
    def dump(names):
        return [{"os_thread_id": 7, "frames": [{"name": name} for name in names]}]

    left = list(readings)
    monkeypatch.setattr(stack_tools, "python_stacks", lambda pids, _: {pid: dump(left.pop(0)) for pid in pids})
    stacks = UntornStacks(-1)
    assert [stacks.of([7])[7] for _ in looks] == [one if isinstance(one, Obstacle) else dump(one) for one in looks]
    assert left == []


@pytest.mark.parametrize(("cpu", "wait"), [(0.0, Wait.TIMER), (0.9, Wait.RUNNING)], ids=["napping", "working"])
def test_a_thread_that_was_caught_awake_is_read_again_unless_it_works(cpu, wait):
    done = threading.Event()
    (waiter := threading.Thread(target=done.wait, args=[60])).start()
    try:
        wait_until(lambda: any(t.tid == waiter.native_id and t.timeout > 1 for t in with_threads(SELF, ()).threads))
        before = Thread(waiter.native_id, "python", Wait.TIMER)
        awake = replace(before, wait=Wait.RUNNING, switches=200, cpu=cpu)
        previous = Sample(0.0, Phase.APP_RUN, processes=(replace(SELF, threads=(before,)),))
        (process,) = back_asleep([replace(SELF, threads=(awake,))], previous, 1.0, ())
    finally:
        done.set()
    assert process.threads[0].wait is wait


@pytest.mark.parametrize(("switches", "hot"), [(0, True), (3, False)], ids=["starved", "napping"])
def test_a_thread_that_never_slept_is_hot_though_it_got_no_tick(switches, hot):
    before = Thread(7, "python", Wait.RUNNING)
    assert SeenThread(SELF, replace(before, switches=switches), before, 0.3).hot is hot


def test_a_thread_that_was_seen_only_once_is_not_hot():
    """Or it could be stopped for its native frames, just as it enters a wait that a stop would break."""
    assert not SeenThread(SELF, Thread(7, "python", Wait.RUNNING), None, 0.3).hot
