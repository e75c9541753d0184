"""The stacks of a thread that is held as it crashes."""

import os
from pathlib import Path

from nsysdoc.crashes.frames import bare
from nsysdoc.host import proc, stack_tools
from nsysdoc.host.keeper import HeldThread
from nsysdoc.model.failure import Failure, NativeFrame, Witness
from nsysdoc.model.process import signal_name
from nsysdoc.model.stacks import Obstacle
from nsysdoc.observe.frames import python_frames


def failure_of(held: HeldThread, rank: int | None, is_python: bool, scratch: Path, wake: int) -> Failure:
    pid, copy = held.pid, scratch / f"crash-{held.tid}"
    unwound = stack_tools.native_stacks({pid: [f"{held.tid}:{copy}"]}, wake)[pid]
    copy.unlink(missing_ok=True)
    native = [] if isinstance(unwound, Obstacle) else unwound.get(held.tid, [])
    found = stack_tools.python_stacks([pid] * is_python, wake).get(pid, [])
    threads = {} if isinstance(found, Obstacle) else {one.get("os_thread_id"): one["frames"] for one in found}
    own = threads.get(held.tid) or (threads.get(None) if held.tid == pid else None)
    frames = python_frames(pid, own or threads.get(pid) or threads.get(None) or [])
    return Failure(
        Witness.HELD,
        signal_name(held.signal),
        rank=rank,
        pid=pid,
        name=os.path.basename(proc.read(f"/proc/{pid}/cmdline").partition("\0")[0])[:60],
        frames=frames,
        native=tuple(NativeFrame(bare(function), library) for function, library in native),
        in_other_thread=bool(frames and not own),
        stack_overflow=bool(held.stack_overflow),
    )
