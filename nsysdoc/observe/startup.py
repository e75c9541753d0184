"""The probes of what nsys needs in order to start: its session lock, and loopback."""

import os

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.host.facts import loopback_problem
from nsysdoc.model.process import NSYS_ROLES, Lock, Sample
from nsysdoc.model.terms import Phase
from nsysdoc.nsys import layout
from nsysdoc.observe.probe import ProbeContext


def loopback(sample: Sample, context: ProbeContext) -> Sample:
    connecting = sample.phase is context.before.sample.phase is Phase.AGENT_CONNECT
    return replace(sample, loopback=loopback_problem()) if connecting else sample


def session_lock(sample: Sample, context: ProbeContext) -> Sample:
    """If one of the job's nsys processes waits for it or holds it."""
    if not (sample.phase.before_app or context.thorough):
        return sample
    ours = {process.pid for process in sample.having(*NSYS_ROLES)}
    locks = proc.file_locks()
    for lock in sorted((lock for lock in locks if lock.pid in ours), key=lambda lock: not lock.waiting):
        path = next((p for p in proc.open_files(lock.pid).values() if layout.LOCK_NAME in p), "")
        if path and _stat_field(path, "st_ino") in (lock.inode, None):
            holder = next((other.pid for other in locks if other.file == lock.file and not other.waiting), 0)
            name, state = (stat.name, stat.state) if (stat := proc.stat(holder)) else ("", "")
            size = _stat_field(layout.state_file_of(path), "st_size")
            return replace(sample, lock=Lock(path, holder, name, state, lock.pid if lock.waiting else None, size))
    return sample


def _stat_field(path: str, field: str) -> int | None:
    try:
        return int(getattr(os.stat(path), field))
    except OSError:
        return None
