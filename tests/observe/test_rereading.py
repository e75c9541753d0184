"""A lead that computes, with py-spy's readings of it given in advance."""

import pytest
from msgspec.structs import replace

from nsysdoc.model.process import Process, Role, Thread
from nsysdoc.model.stacks import Obstacle
from nsysdoc.model.terms import Wait
from nsysdoc.observe.rereading import REREADS, reread
from nsysdoc.observe.threads import with_stacks
from nsysdoc.stuck.activity import SeenThread

PID = 2**22 + 1  # no process has it


def at(line):
    return [{"os_thread_id": PID, "frames": [{"filename": "<string>", "line": line, "name": "<module>"}]}]


@pytest.mark.parametrize(
    ("wait", "readings", "line", "asked"),
    [
        (Wait.RUNNING, [at(1), Obstacle.UNREADABLE, at(2), at(1)], 2, 3),
        (Wait.RUNNING, [at(1)] * 9, 1, REREADS),
        (Wait.LOCK, [at(2)], 1, 0),
    ],
    ids=["a loop", "one long call", "a wait"],
)
def test_a_lead_that_computes_is_read_until_it_has_moved(wait, readings, line, asked):
    process = with_stacks(Process(PID, 1, "python", Role.APP, "R", threads=(Thread(PID, "python", wait),)), at(1))
    (before,) = process.threads
    lead = SeenThread(process, replace(before, cpu=float(wait is Wait.RUNNING)), before, 1.0)
    left = iter(readings)
    (after,) = reread([process], [lead], lambda pids: {pid: next(left) for pid in pids})
    assert (after.threads[0].frames[0].line, len(readings) - len(list(left))) == (line, asked)
