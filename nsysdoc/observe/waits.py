"""What a sleeping thread waits for, from the system call that it is in."""

import os
import platform
import re
import struct
import time
from collections.abc import Collection
from typing import NamedTuple

from nsysdoc.host import proc
from nsysdoc.model.terms import Wait

_NUMBERS = {  # x86-64, AArch64
    "read": (0, 63),
    "readv": (19, 65),
    "write": (1, 64),
    "writev": (20, 66),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "connect": (42, 203),
    "recvfrom": (45, 207),
    "recvmsg": (47, 212),
    "flock": (73, 32),
    "fcntl": (72, 25),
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
_SENDING = ("write", "writev", "sendto", "sendmsg")
_FUTEX_PRIVATE, _FUTEX_REALTIME, _FUTEX_WAIT, _FUTEX_UNTIL = 128, 256, 0, 9
_CONTENDED = 2  # the value of a mutex that has waiters
_POLLOUT, _MAX_DESCRIPTORS = 4, 64
_BY_STATE = {"R": Wait.RUNNING, "D": Wait.DISK, "T": Wait.STOPPED, "t": Wait.STOPPED, "Z": Wait.GONE, "X": Wait.GONE}


class Waiting(NamedTuple):
    """The fields of a Thread of the same names."""

    wait: Wait
    timeout: float = 0.0
    owner: int = 0
    descriptors: tuple[int, ...] = ()
    sends: bool = False


def waiting_of(pid: int, tid: int, state: str, outside: Collection[str]) -> Waiting:
    """`outside` names the pipes that came from beyond the run, and so may yet be written to."""
    if state in _BY_STATE:
        return Waiting(_BY_STATE[state])
    fields = proc.read(f"/proc/{pid}/task/{tid}/syscall").split()  # needs the right to ptrace
    if fields == ["running"]:  # it has woken since its state was read
        return Waiting(Wait.RUNNING)
    if len(fields) < 7 or not _CALLS:
        wchan = proc.read(f"/proc/{pid}/task/{tid}/wchan")
        return Waiting(Wait.POLL if any(word in wchan for word in ("poll", "select", "accept")) else Wait.UNKNOWN)
    call, args = _CALLS.get(int(fields[0]), ""), [int(field, 16) for field in fields[1:7]]
    if call in ("nanosleep", "clock_nanosleep", "restart_syscall"):
        return Waiting(Wait.TIMER)
    if call == "rt_sigtimedwait":
        return Waiting(Wait.TIMER if args[2] else Wait.OUTSIDE)
    if call == "futex":
        return _on_futex(pid, args)
    if call in ("wait4", "waitid"):
        child = _signed(args[0] if call == "wait4" else args[1] * (args[0] == os.P_PID))
        return Waiting(Wait.CHILD, owner=max(child, 0))
    if call in _MILLISECONDS or call in _POINTER:
        return _polling(pid, call, args, outside)
    return _on_descriptor(pid, call, _signed(args[0]), outside) if call else Waiting(Wait.OUTSIDE)


def stack_pointer(pid: int, tid: int) -> int:
    """0 for a thread that runs."""
    fields = proc.read(f"/proc/{pid}/task/{tid}/syscall").split()
    return int(fields[-2], 16) if len(fields) > 2 else 0


def _signed(argument: int) -> int:
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


def _numbers(pid: int, address: int, form: str) -> tuple[int, ...]:
    size = struct.calcsize(form)
    return struct.unpack(form, proc.memory(pid, address, size).ljust(size, b"\0"))


def _on_futex(pid: int, args: list[int]) -> Waiting:
    address, operation, value, deadline = args[0], args[1] & 127, _signed(args[2]), args[3]
    if deadline:
        seconds, nanoseconds = _numbers(pid, deadline, "qq") if operation == _FUTEX_UNTIL else (0, 0)
        now = time.time() if args[1] & _FUTEX_REALTIME else time.monotonic()
        return Waiting(Wait.TIMER, round(max(seconds + nanoseconds / 1e9 - now, 0.001), 3) if seconds else 0.0)
    if not args[1] & _FUTEX_PRIVATE and _is_shared(pid, address):
        return Waiting(Wait.SHARED_LOCK)
    # A mutex keeps its owner in its third word, and a join waits on the id of the thread.
    owner = _numbers(pid, address, "iii")[2] if (operation, value) == (_FUTEX_WAIT, _CONTENDED) else value
    is_thread = owner > _CONTENDED and (owner != value or not args[1] & _FUTEX_PRIVATE)
    return Waiting(Wait.LOCK, owner=owner if is_thread and os.path.exists(f"/proc/{pid}/task/{owner}") else 0)


def _is_shared(pid: int, address: int) -> bool:
    return any(area.start <= address < area.end and "s" in area.permissions for area in proc.mappings(pid))


def _on_descriptor(pid: int, call: str, descriptor: int, outside: Collection[str]) -> Waiting:
    wait = Wait.EVENT if call in ("accept", "accept4") else Wait.OUTSIDE
    if call in ("read", "readv"):
        wait = _reading(pid, [descriptor], outside) or wait
    elif call in _SENDING and _is_parents_pipe(pid, descriptor):
        wait = Wait.PIPE
    return Waiting(wait, descriptors=(descriptor,), sends=call in _SENDING)


def _polling(pid: int, call: str, args: list[int], outside: Collection[str]) -> Waiting:
    polled = dict(list(_polled(pid, call, args).items())[:_MAX_DESCRIPTORS])
    if call in _MILLISECONDS:
        timeout = _signed(args[_MILLISECONDS[call]]) / 1000
    else:
        timeout = _numbers(pid, pointer, "q")[0] if (pointer := args[_POINTER[call]]) else -1
    wait = Wait.POLL if timeout >= 0 else _reading(pid, list(polled), outside) or Wait.EVENT
    return Waiting(wait, max(timeout, 0.0), 0, tuple(polled), bool(polled) and all(polled.values()))


def _polled(pid: int, call: str, args: list[int]) -> dict[int, bool]:
    """Each descriptor, and whether it is to be written to."""
    if call.startswith("epoll"):
        rows = re.findall(r"tfd: *(\d+)", proc.read(f"/proc/{pid}/fdinfo/{_signed(args[0])}", 1 << 16))
        return dict.fromkeys(sorted(map(int, rows)), False)
    if "select" in call:
        count = min(_signed(args[0]), 1024)
        sets = [int.from_bytes(proc.memory(pid, at, (count + 7) // 8), "little") if at else 0 for at in args[1:3]]
        return {number: not sets[0] >> number & 1 for number in range(count) if (sets[0] | sets[1]) >> number & 1}
    entries = proc.memory(pid, args[0], 8 * min(args[1], _MAX_DESCRIPTORS))
    return {number: bool(events & _POLLOUT) for number, events, _ in struct.iter_unpack("ihh", entries) if number >= 0}


def _reading(pid: int, descriptors: list[int], outside: Collection[str]) -> Wait | None:
    targets = [proc.link(f"/proc/{pid}/fd/{descriptor}") for descriptor in descriptors]
    if descriptors == [0] and not _is_written_by_parent(pid, targets[0]):
        return Wait.INPUT
    return Wait.PIPE if targets and all(one.startswith("pipe:") and one not in outside for one in targets) else None


def _is_written_by_parent(pid: int, pipe: str) -> bool:
    return os.O_WRONLY in _parents_modes(pid, pipe)


def _is_parents_pipe(pid: int, descriptor: int) -> bool:
    """As when a parent waits for a child whose output it does not read. Any other full pipe may end in a pager."""
    return os.O_RDONLY in _parents_modes(pid, proc.link(f"/proc/{pid}/fd/{descriptor}"))


def _parents_modes(pid: int, pipe: str) -> set[int]:
    parent = int(proc.status(f"/proc/{pid}").get("PPid", 0))
    if not pipe.startswith("pipe:") or proc.read(f"/proc/{parent}/comm").startswith("nsys"):
        return set()
    held = (number for number, target in proc.open_files(parent).items() if target == pipe)
    return {proc.open_flags(parent, number) & os.O_ACCMODE for number in held}
