"""Where a process stands in native code, without a debugger and without pausing it."""

import bisect
import struct

from nsysdoc.host import proc

_SCANNED = 1 << 14


def libraries_on_stack(pid: int) -> tuple[str, ...]:
    """The files into whose code the main thread's stack points, innermost first. A stale address may add one."""
    fields = proc.read(f"/proc/{pid}/syscall").split()
    if len(fields) < 3:
        return ()
    pointer, counter = (int(field, 16) for field in fields[-2:])
    areas = list(proc.mappings(pid))
    room = next((area.end - pointer for area in areas if area.start <= pointer < area.end), 0)
    stack = proc.memory(pid, pointer, min(room, _SCANNED) // 8 * 8)
    code = [area for area in areas if "x" in area.permissions and area.path.startswith("/")]
    starts, program, found = [area.start for area in code], proc.link(f"/proc/{pid}/exe"), {}
    for address in (counter, *(word for (word,) in struct.iter_unpack("P", stack))):
        if (index := bisect.bisect(starts, address) - 1) >= 0 and address < code[index].end:
            found[code[index].path] = True
            if code[index].path == program:  # what lies beyond its own code is of no interest
                break
    return tuple(found)
