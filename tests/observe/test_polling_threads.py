"""A thread that wakes on a timer to ask again, and that py-spy now and then catches awake."""

import itertools
import sys

import pytest
from msgspec.structs import replace

import nsysdoc
from nsysdoc.host import stack_tools
from nsysdoc.model.process import Process, Role, Thread
from nsysdoc.model.stacks import Obstacle
from nsysdoc.model.terms import Wait
from nsysdoc.observe.polling_threads import at_agreed_places
from nsysdoc.observe.threads import with_stacks
from nsysdoc.stuck.activity import SeenThread

PID = 2**22 + 1  # no process has it
POLLS = Thread(PID, "python", Wait.TIMER)


def at(line, other_line=50):
    """A reading of the main thread and of one other."""
    return [
        {"os_thread_id": tid, "frames": [{"filename": "<string>", "line": number, "name": "<module>"}]}
        for tid, number in ((PID, line), (PID + 1, other_line))
    ]


def after_rereading(thread, lines, seen_before=True):
    """The line of each thread and how often it was read again, if it stood at line 1 and is then read at these."""
    process = Process(PID, 1, "python", Role.APP, "S", threads=(thread, Thread(PID + 1, "other", Wait.LOCK)))
    before = replace(with_stacks(process, at(1)).threads[0], wait=Wait.TIMER, cpu=0.0) if seen_before else None
    process = with_stacks(process, at(lines[0]))
    left = [at(line, 51) if line else Obstacle.UNREADABLE for line in lines[1:]]
    seen = SeenThread(process, process.threads[0], before, 1.0)
    (after,) = at_agreed_places([process], [seen], lambda pids: {pid: left.pop(0) for pid in pids})
    return [one.frames[0].line for one in after.threads], len(lines) - 1 - len(left)


@pytest.mark.parametrize(
    ("lines", "line", "asked"),
    [
        ([1, 2], 1, 0),
        ([2, 1, 1, 2], 1, 2),
        ([2, None, 3, 1, 1], 1, 4),
        ([2, 2, 1], 2, 1),
        ([2, 1, 2, 1], 2, 2),
        ([2, 3, 4, 5, 6, 7], 6, 4),
    ],
    ids=["unmoved", "caught-awake", "caught-twice", "moved-on", "naps-at-two-places", "naps-at-many-places"],
)
def test_a_new_place_counts_once_it_is_read_twice(lines, line, asked):
    assert after_rereading(POLLS, lines) == ([line, 50], asked)


@pytest.mark.parametrize("wait", [Wait.TIMER, Wait.POLL])
def test_so_does_the_place_at_the_first_look(wait):
    assert after_rereading(replace(POLLS, wait=wait), [2, 1, 1], seen_before=False) == ([1, 50], 2)


def test_a_reading_that_misses_the_thread_does_not_agree_with_the_one_before():
    threads = (POLLS, Thread(PID + 1, "other", Wait.LOCK))
    process = with_stacks(Process(PID, 1, "python", Role.APP, "S", threads=threads), at(2))
    left = [at(2)[1:], at(1), at(1)]
    seen = SeenThread(process, process.threads[0], None, 1.0)
    (after,) = at_agreed_places([process], [seen], lambda pids: {pid: left.pop(0) for pid in pids})
    assert after.threads[0].frames[0].line == 1


def test_a_thread_that_is_still_awake_after_a_nap_is_read_again():
    assert after_rereading(replace(POLLS, wait=Wait.RUNNING), [2, 1, 1]) == ([1, 50], 2)


@pytest.mark.parametrize(
    ("thread", "seen_before"),
    [(replace(POLLS, cpu=0.9), True), (replace(POLLS, timeout=1800), False), (replace(POLLS, wait=Wait.LOCK), False)],
    ids=["computes", "long-timeout", "no-timeout"],
)
def test_a_thread_that_does_not_poll_is_read_once(thread, seen_before):
    assert after_rereading(thread, [2, 1, 1], seen_before) == ([2, 50], 0)


@pytest.mark.parametrize(
    ("body", "verdict"),
    [("time.sleep(0.1)", "inconclusive"), ("time.sleep(1)\n    time.sleep(1)", "healthy")],
    ids=["waits-for-a-file", "goes-from-step-to-step"],
)
def test_a_real_program_that_is_caught_awake_at_every_fifth_reading(lab, monkeypatch, body, verdict):
    """Left to chance, it is about one reading in a thousand."""
    read, readings = stack_tools.python_stacks, itertools.count()

    def python_stacks(pids, wake):
        stacks = read(pids, wake)
        if pids and next(readings) % 5 == 0 and not isinstance(found := stacks[pids[0]], Obstacle):
            found[0]["frames"].insert(0, {"filename": "<frozen genericpath>", "line": 19, "name": "exists"})
        return stacks

    monkeypatch.setattr(stack_tools, "python_stacks", python_stacks)
    monkeypatch.chdir(lab.cwd)
    lab.app(f"import os, time\nopen('../started', 'w').close()\nwhile not os.path.exists('ready'):\n    {body}")
    running = lab.start_until([sys.executable, "main.py"], lab.has_started)
    assert nsysdoc.attach(running.pid).verdict == verdict
