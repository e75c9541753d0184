"""Reading the native frames of a real process that spins."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from nsysdoc.host import stack_tools
from nsysdoc.model.process import Process, Role, Thread
from nsysdoc.model.terms import Wait
from nsysdoc.observe.native_frames import MAX_TRIES, NativeFrames
from nsysdoc.stuck.activity import SeenThread


@pytest.fixture
def spinner():
    # This loop calls only through pointers. A thread that is stopped in a stub of the dynamic linker gives no frames.
    program = "import collections, itertools as it; collections.deque(it.chain(map(print, 'x'), it.repeat(0)), 0)"
    with subprocess.Popen([sys.executable, "-uIS", "-c", program], stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        yield Process(child.pid, 1, "python", Role.APP, "R", threads=(Thread(child.pid, "python", Wait.RUNNING),))
        child.kill()


def seen(process, *, woke):
    (before,) = process.threads
    return SeenThread(process, replace(before, cpu=1.0, switches=int(woke)), before, 1.0)


def test_a_thread_that_could_not_be_stopped_at_one_look_is_read_at_the_next(spinner):
    frames, found = NativeFrames(may_pause=False, wake=None), []
    for woke in (True, False):
        frames.read([seen(spinner, woke=woke)], [spinner])
        found.append(bool(frames.added_to(spinner).threads[0].native))
    assert found == [False, True]


def test_a_thread_that_keeps_waiting_in_between_is_given_up(spinner):
    frames = NativeFrames(may_pause=False, wake=None)
    for woke in (*[True] * MAX_TRIES, False):
        frames.read([seen(spinner, woke=woke)], [spinner])
    assert frames.added_to(spinner).threads[0].native == ()


def test_a_thread_that_has_been_read_is_not_paused_again(spinner):
    frames = NativeFrames(may_pause=True, wake=None)
    assert [frames.read([seen(spinner, woke=False)], [spinner]) for _ in range(2)] == [True, False]


def test_a_thread_that_was_stopped_in_a_stub_is_read_again(spinner, monkeypatch):
    """A real stop lands in one only by chance."""
    frames = NativeFrames(may_pause=False, wake=None)
    with monkeypatch.context() as patch:
        patch.setattr(stack_tools, "native_stacks", lambda *_: {spinner.pid: {spinner.pid: [("", "libstub.so")]}})
        frames.read([seen(spinner, woke=False)], [spinner])
    assert frames.added_to(spinner).threads[0].native == ("libstub.so",)
    frames.read([seen(spinner, woke=False)], [spinner])
    assert frames.added_to(spinner).threads[0].native not in ((), ("libstub.so",))
