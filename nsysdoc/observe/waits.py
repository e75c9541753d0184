"""What a sleeping thread waits for, from the system call that it is in."""

import os
import platform
import re
import struct
from collections.abc import Collection

from nsysdoc.host import proc
from nsysdoc.model.process import Signals
from nsysdoc.model.terms import Wait

_NUMBERS = {  # x86-64, AArch64
    "read": (0, 63),
    "readv": (19, 65),
    "write": (1, 64),
    "writev": (20, 66),
    "poll": (7, None),
    "ppoll": (271, 73),
    "select": (23, None),
    "pselect6": (270, 72),
    "epoll_wait": (232, None),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "futex": (202, 98),
    "wait4": (61, 260),
    "waitid": (247, 95),
    "accept": (43, 202),
    "accept4": (288, 242),
    "nanosleep": (35, 101),
    "clock_nanosleep": (230, 115),
    "restart_syscall": (219, 128),
    "rt_sigtimedwait": (128, 137),
}
_COLUMN = {"x86_64": 0, "aarch64": 1}.get(platform.machine())
_CALLS = {} if _COLUMN is None else {numbers[_COLUMN]: name for name, numbers in _NUMBERS.items()}
# Which argument of a poll is its timeout: an int that is negative for none, or a pointer that is null.
_MILLISECONDS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_POINTER = {"ppoll": 2, "select": 4, "pselect6": 4, "epoll_pwait2": 3}
_FUTEX_PRIVATE = 128
_BY_STATE = {"R": Wait.RUNNING, "D": Wait.DISK, "T": Wait.STOPPED, "t": Wait.STOPPED, "Z": Wait.GONE, "X": Wait.GONE}


def wait_of(pid: int, tid: int, state: str, outside: Collection[str]) -> Wait:
    """`outside` names the pipes that came from beyond the run, and so may yet be written to."""
    if state in _BY_STATE:
        return _BY_STATE[state]
    fields = proc.read(f"/proc/{pid}/task/{tid}/syscall").split()  # needs the right to ptrace
    if len(fields) < 7 or not _CALLS:
        wchan = proc.read(f"/proc/{pid}/task/{tid}/wchan")
        return Wait.POLL if any(word in wchan for word in ("poll", "select", "accept")) else Wait.UNKNOWN
    call, args = _CALLS.get(int(fields[0])), [int(field, 16) for field in fields[1:7]]
    if call in ("nanosleep", "clock_nanosleep", "restart_syscall"):
        return Wait.TIMER
    if call == "rt_sigtimedwait":
        return Wait.TIMER if args[2] else Wait.OUTSIDE
    if call == "futex":
        if args[3]:
            return Wait.TIMER
        return Wait.LOCK if args[1] & _FUTEX_PRIVATE or not _is_shared(pid, args[0]) else Wait.SHARED_LOCK
    if call in ("wait4", "waitid"):
        return Wait.CHILD
    if call in ("accept", "accept4"):
        return Wait.EVENT
    return _for_descriptors(pid, call or "", args, outside)


def _for_descriptors(pid: int, call: str, args: list[int], outside: Collection[str]) -> Wait:
    if call in ("read", "readv"):
        return _reading(pid, [args[0] & 0xFFFFFFFF], outside) or Wait.OUTSIDE
    if call in ("write", "writev") and _is_parents_pipe(pid, args[0] & 0xFFFFFFFF):
        return Wait.PIPE
    if call in _MILLISECONDS or call in _POINTER:
        timed = not args[_MILLISECONDS[call]] & 0x80000000 if call in _MILLISECONDS else args[_POINTER[call]]
        if timed:
            return Wait.POLL
        return (call in ("poll", "ppoll") and _reading(pid, _polled(pid, *args[:2]), outside)) or Wait.EVENT
    return Wait.OUTSIDE


def stack_pointer(pid: int, tid: int) -> int:
    """0 for a thread that runs."""
    fields = proc.read(f"/proc/{pid}/task/{tid}/syscall").split()
    return int(fields[-2], 16) if len(fields) > 2 else 0


def _is_shared(pid: int, address: int) -> bool:
    return any(area.start <= address < area.end and "s" in area.permissions for area in proc.mappings(pid))


def _reading(pid: int, descriptors: list[int], outside: Collection[str]) -> Wait | None:
    targets = [proc.link(f"/proc/{pid}/fd/{descriptor}") for descriptor in descriptors]
    if targets and all(target.startswith("pipe:") and target not in outside for target in targets):
        return Wait.PIPE
    return Wait.INPUT if descriptors == [0] else None


def _is_parents_pipe(pid: int, descriptor: int) -> bool:
    """As when a parent waits for a child whose output it does not read. Any other full pipe may end in a pager."""
    pipe, parent = proc.link(f"/proc/{pid}/fd/{descriptor}"), proc.status(f"/proc/{pid}").get("PPid", "")
    if not pipe.startswith("pipe:") or proc.read(f"/proc/{parent}/comm").startswith("nsys"):
        return False
    held = (number for number, target in proc.open_files(int(parent or 0)).items() if target == pipe)
    flags = (re.search(r"flags:\s*(\d+)", proc.read(f"/proc/{parent}/fdinfo/{number}")) for number in held)
    return any(found and int(found[1], 8) & os.O_ACCMODE == os.O_RDONLY for found in flags)


def _polled(pid: int, address: int, count: int) -> list[int]:
    if not 0 < count <= 64:
        return []
    try:
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return [entry[0] for entry in struct.iter_unpack("ihh", os.pread(memory.fileno(), 8 * count, address))]
    except (OSError, OverflowError, struct.error):
        return []


def signals_of(fields: dict[str, str]) -> Signals:
    blocked, own, shared, caught, ignored = (
        proc.signal_mask(fields, name) for name in ("SigBlk", "SigPnd", "ShdPnd", "SigCgt", "SigIgn")
    )
    return Signals(blocked, own | shared, caught, ignored)
