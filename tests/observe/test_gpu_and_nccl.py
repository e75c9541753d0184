"""Reading what nvidia-smi and NCCL print."""

import os
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nsysdoc.model.stacks import Standstill
from nsysdoc.observe.gpu import READINGS, states, steadied
from nsysdoc.observe.nccl import parsed, status_at
from nsysdoc.stuck.gpus import GpuState, state_of
from nsysdoc.stuck.wording import context

RAS = """DEAD
  1 job process is considered dead (unreachable via the RAS network)
  Process 77 on node 10.0.0.2 managing GPU 0

#0-0 (1b2c) MISMATCH
  Communicator ranks have different AllGather operation counts
  5 ranks have launched up to operation 90
  2 ranks have launched up to operation 89
  Rank 3 -- GPU 3 managed by process 11 on node 127.0.0.1
  Rank 6 -- GPU 6 managed by process 12 on node 10.0.0.2
#1-0 (3d4e) MISMATCH
  Communicator ranks have different AllReduce operation counts
  Rank 0 has launched up to operation 12 -- GPU 0 managed by process 12 on node 127.0.0.1
  Rank 1 has launched up to operation 11 -- GPU 0 managed by process 11 on node 127.0.0.1
"""


def test_nccl_counts_keep_their_group_and_their_process():
    counts, lost = parsed(RAS, {11: 3, 12: 2}, "127.0.0.1".__eq__)
    assert context(Standstill(1, nccl=counts, nccl_lost=lost))["NCCL"].split("; ") == [
        "rank 3, process 12 on 10.0.0.2 have launched 89 AllGather operations, and the rest of that group 90",
        "rank 3 has launched 11 AllReduce operations, and rank 2 12",
        "no answer comes from process 77 on 10.0.0.2",
    ]


@pytest.mark.parametrize(("pid", "heard"), [(os.getpid(), "counts"), (os.getppid(), "")], ids=["ours", "another"])
def test_only_the_jobs_own_service_is_asked(pid, heard):
    def serve():
        while True:
            with listener.accept()[0] as link:
                if link.recv(99):
                    link.sendall(b"counts")

    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=serve, daemon=True).start()
    assert status_at(listener.getsockname(), [pid]) == heard


@pytest.mark.parametrize(
    ("figures", "listed", "uses", "state"),
    [
        ("100, 36, 690, 700", "7", "0 7 C 99 36", GpuState.WORKS),
        ("100, 0, 121, 700", "7", "0 7 C 99 0", GpuState.SPINS),
        ("100, 0, 27, 70", "7", "", GpuState.SPINS),  # a small card idles at 38%
        ("96, 0, 60, [N/A]", "7", "", GpuState.UNKNOWN),  # one that shares its memory with the CPU
        ("100, 11, 430, 700", "7 8", "0 7 C 45 5\n0 8 C 50 6", GpuState.UNKNOWN),
        ("100, 11, 430, 700", "7 8", "0 7 C - -\n0 8 C 99 11", GpuState.IDLE),
        ("100, 36, 690, 700", "4007", "", GpuState.WORKS),  # the host's pids
        ("100, 36, 690, 700", "4007 4008", "", GpuState.UNKNOWN),
        ("100, 36, 690, 700", "", "", GpuState.UNKNOWN),
    ],
)
def test_only_the_jobs_own_work_counts(figures, listed, uses, state):
    users = "".join(f"{pid}, GPU-aa\n" for pid in listed.split())
    (gpu,) = states(f"0, GPU-aa, {figures}\n1, GPU-bb, 0, 0, 70, 700\n", users, f"{uses}\n", {7}, {"0"})
    assert state_of(gpu) is state


def states_over(shares):
    """After each reading of a busy card. A pair is what pmon states for the job and for another one."""
    card, users = "0, GPU-aa, 100, 15, 690, 700\n", "7, GPU-aa\n8, GPU-aa\n"
    readings = [states(card, users, f"0 7 C {own} -\n0 8 C {other} -\n", {7}, ()) for own, other in shares]
    return [state_of(steadied(readings[: count + 1][-READINGS:])[0]) for count in range(len(readings))]


def test_a_process_that_one_reading_misses_is_still_at_work():
    """As an H200 stated it for two jobs that both worked throughout."""
    shares = [(55, 44), (39, 59), ("-", 99), (14, 84), (70, 28), (77, 22), (99, "-"), (99, "-"), (84, 14)]
    assert set(states_over(shares)) == {GpuState.UNKNOWN}


@pytest.mark.parametrize(("later", "state"), [((99, "-"), GpuState.WORKS), (("-", 99), GpuState.IDLE)])
def test_a_process_that_all_readings_miss_has_stopped_working(later, state):
    assert states_over([(49, 49), *[later] * READINGS])[-2:] == [GpuState.UNKNOWN, state]


def test_a_card_that_is_idle_is_so_at_once():
    readings = [
        states(f"0, GPU-aa, {busy}, 0, 90, 700\n", "7, GPU-aa\n", f"0 7 C {busy} -\n", {7}, ()) for busy in (99, 0)
    ]
    assert state_of(steadied(readings)[0]) is GpuState.IDLE


@given(st.lists(st.one_of(st.text(max_size=8), st.sampled_from([*RAS.split("\n"), "9" * 5000]))))
def test_no_output_of_a_tool_breaks_its_parser(lines):
    text = "\n".join(lines)
    assert all(group.operation for group in parsed(text, {}, bool).counts)
    assert states(text, text, text, (), ()) == ()
