"""The probe of what may explain a standstill beyond its stacks: what was printed, /dev/shm, and where ranks meet."""

import os
import re
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from nsysdoc.host import live_environment, proc
from nsysdoc.host.folders import bounded
from nsysdoc.model.printed import without_colours
from nsysdoc.model.process import Process, Role, Sample
from nsysdoc.model.stacks import Clues, Meeting, SharedMemory, ThreadError
from nsysdoc.observe.printed import tee_copies
from nsysdoc.observe.probe import ProbeContext
from nsysdoc.stuck.activity import in_rendezvous

_READ = 1 << 17  # bytes, from the end of each stream
_THREAD_ERROR = re.compile(r"Exception in thread .{0,200}:\nTraceback.*\n((?:  .*\n){1,200})(\S.{0,200})")
_FRAME = re.compile(r'File "(?:[^"\n]*/)?([^"/\n]+)", line (\d+), in (\S+)')
_SHM_ERROR = re.compile(r"unable to (?:write to file </torch_|allocate shared memory)|insufficient shared memory")
_UNRESOLVED = re.compile(r"network addresses of \(([\w.-]{1,253}), \d+\) cannot be retrieved \(gai error")
_NO_RESOURCES = re.compile(
    r"resource request cannot be scheduled|No available node types can fulfill|with infeasible res"
)


class ClueProbe:
    def __init__(self, outputs: Sequence[Path]) -> None:
        self._outputs = outputs

    def __call__(self, sample: Sample, context: ProbeContext) -> Sample:
        progress, apps = context.before.progress, sample.living(Role.APP)
        if not (sample.look and progress.still and apps) or progress.is_calm:
            return sample
        printed = bounded(lambda: "\n".join(self._printed(sample, apps[0].pid)), 1.0, "")
        names = set(_UNRESOLVED.findall(printed))
        clues = Clues(
            thread_error(printed),
            bounded(lambda: _shared_memory(apps[0].pid, bool(_SHM_ERROR.search(printed))), 1.0, None),
            tuple(filter(None, map(_meeting, apps))),
            own_name_unknown=socket.gethostname() in names,
            lacks_resources=bool(_NO_RESOURCES.search(printed)),
        )
        return replace(sample, clues=clues)

    def _printed(self, sample: Sample, pid: int) -> Iterator[str]:
        """Only from files, since reading a pipe or a terminal would take the text away."""
        for path in self._outputs or tee_copies(sample) or [Path(f"/proc/{pid}/fd/2")]:
            if path.is_file():
                with path.open("rb") as file:
                    file.seek(max(file.seek(0, os.SEEK_END) - _READ, 0))
                    yield without_colours(file.read().decode(errors="replace")).replace("\r\n", "\n")


def thread_error(printed: str) -> ThreadError | None:
    """The last exception that ended a thread."""
    for frames, error in _THREAD_ERROR.findall(printed)[-1:]:
        for file, line, function in _FRAME.findall(frames)[-1:]:
            return ThreadError(error.strip(), f"{file}:{line} in {function}")
    return None


def _shared_memory(pid: int, refused: bool) -> SharedMemory:
    room = os.statvfs(f"/proc/{pid}/root/dev/shm")
    return SharedMemory(room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize, refused)


def _meeting(process: Process) -> Meeting | None:
    if process.rank is None or not any(map(in_rendezvous, process.threads[:1])):
        return None
    live = live_environment.variables_at(process.pid, live_environment.address_of_environ(process.pid))
    variables = live or proc.environment(process.pid)
    return Meeting(process.rank, *(variables.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE")))
