"""What a process's control group says of its memory."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from nsysdoc.host import proc


def _files(pid: int | None, old_name: str, new_name: str, root: str) -> Iterator[str]:
    """On the way up from the process's own group. In a container only the last part of that is mounted."""
    for controllers, path in re.findall(r"(?m)^\d+:(memory|):(/.*)", proc.read(f"{root}/proc/{pid or 'self'}/cgroup")):
        for group in (PurePath(path), *PurePath(path).parents):
            yield proc.read(f"{root}/sys/fs/cgroup/{controllers}{group}/{old_name if controllers else new_name}")


def memory_limit(pid: int | None, root: str = "") -> int | None:
    texts = map(str.strip, _files(pid, "memory.limit_in_bytes", "memory.max", root))
    return min((int(text) for text in texts if text.isdecimal() and 0 < int(text) < 1 << 60), default=None)


def oom_kills(root: str = "") -> int:
    """How many processes of our own group the kernel has killed for lack of memory."""
    counts = (
        re.search(r"(?m)^oom_kill (\d+)", text) for text in _files(None, "memory.oom_control", "memory.events", root)
    )
    return next((int(found[1]) for found in counts if found), 0)
