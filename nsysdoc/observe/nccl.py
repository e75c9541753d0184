"""The probe of NCCL's status service (RAS), which counts the collectives of each rank on every node."""

import contextlib
import re
import socket
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nsysdoc.host import proc
from nsysdoc.host.background import Unhurried
from nsysdoc.model.process import Sample
from nsysdoc.model.stacks import Launched, ProcessLook
from nsysdoc.observe.cuda import CONTEXT_THREAD
from nsysdoc.observe.probe import Occasion

DEFAULT_PORT = "28028"
MAX_BYTES, MAX_GROUPS = 1 << 20, 32
_SECONDS, _PATIENCE = 8.0, 0.3  # NCCL waits 5 s for a silent peer
_COUNT = re.compile(
    r"(?:Rank (\d{1,7}) has|(\d{1,7}) ranks have) (?:launched up to operation (\d{1,18})|not launched any operations)"
)


class NcclProbe:
    def __init__(self) -> None:
        self._answers: Unhurried[str] = Unhurried(_PATIENCE)

    def __call__(self, sample: Sample, occasion: Occasion) -> Sample:
        if not (sample.look and sample.look.whole and occasion.before.progress.still):
            return sample
        users = [p for p in sample.look.processes if p.listens and any(t.name == CONTEXT_THREAD for t in p.threads)]
        if not (users and (address := _address(users))):
            return sample
        return replace(sample, nccl=mismatches(self._answers.ask(lambda: _status(address)) or ""))


def _address(processes: Sequence[ProcessLook]) -> tuple[str, int] | None:
    """Only of a port that one of the job's own processes holds, in our network namespace."""
    first = processes[0].pid
    if proc.link(f"/proc/{first}/ns/net") != proc.link("/proc/self/ns/net"):
        return None
    port = proc.environment(first).get("NCCL_RAS_ADDR", DEFAULT_PORT).rpartition(":")[2]
    listeners = {
        name: one.local
        for name, one in proc.tcp_sockets(first).items()
        if one.listening and one.local.endswith(f":{port}")
    }
    held = (
        listeners[name] for process in processes for name in proc.open_files(process.pid).values() if name in listeners
    )
    if not listeners or not (local := next(held, "")):
        return None
    host = local.rpartition(":")[0].strip("[]")
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), int(port)


def _status(address: tuple[str, int]) -> str:
    said, deadline = b"", time.monotonic() + _SECONDS
    with contextlib.suppress(OSError), socket.create_connection(address, _SECONDS) as link:
        link.sendall(b"verbose status\n")
        while len(said) < MAX_BYTES and time.monotonic() < deadline and (more := link.recv(1 << 16)):
            said += more
    return said.decode(errors="replace")


def mismatches(text: str) -> tuple[Launched, ...]:
    found: list[Launched] = []
    operation = ""
    for line in text.splitlines():
        if kind := re.search(r"have different (\w{1,40}) operation counts", line):
            operation = kind[1]
        elif line.startswith("#"):
            operation = ""
        elif operation and (count := _COUNT.search(line)):
            found.append(
                Launched(operation, int(count[3] or 0), int(count[2] or 1), (int(count[1]),) if count[1] else ())
            )
        elif operation and found and (member := re.match(r"\s*Rank (\d{1,7}) --", line)):
            found[-1] = replace(found[-1], ranks=(*found[-1].ranks, int(member[1])))
    return tuple(found[:MAX_GROUPS])
